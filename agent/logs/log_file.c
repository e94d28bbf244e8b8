#include "agent/logs/log_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/pool.h"

void log_file_open(struct log_file *file, const char *path, uint64_t limit)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0666);
    struct stat info = {0};
    fstat(fd, &info);
    *file = (struct log_file){path, limit, fd, (uint64_t)info.st_size};
}

void log_file_write(struct log_file *file, const char *data, size_t size)
{
    if (file->size + size > file->limit) {
        log_file_close(file);
        log_file_set_aside(file->path);
        log_file_open(file, file->path, file->limit);
    }
    if (io_write_all(file->fd, data, size, 0) == 0)
        file->size += size;
}

void log_file_close(struct log_file *file)
{
    io_close(&file->fd);
}

void log_file_set_aside(const char *path)
{
    AUTO(pool_free) struct pool pool = {0};
    struct stat info;
    if (stat(path, &info) == 0 && S_ISREG(info.st_mode) && info.st_size > 0)
        rename(path, pool_printf(&pool, "%s.1", path));
}
