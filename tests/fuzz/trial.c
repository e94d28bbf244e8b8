#include "tests/fuzz/trial.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/io.h"
#include "common/text.h"
#include "lib/files/file_list.h"

#define FENCE "fence"
#define FENCED FENCE "/inside"

bool has_part(const struct trial *trial)
{
    return trial->rest;
}

struct part next_part(struct trial *trial)
{
    if (!trial->rest)
        return (struct part){"", 0};
    const size_t separator = strlen(PART_SEPARATOR), left = (size_t)(trial->end - trial->rest);
    size_t size = 0;
    while (size < left && (trial->rest[size] != *PART_SEPARATOR || left - size < separator ||
                           memcmp(trial->rest + size, PART_SEPARATOR, separator) != 0))
        size++;
    struct part part = {memcpy(pool_alloc(trial->pool, size), trial->rest, size), size};
    trial->rest = size < left ? trial->rest + size + separator : NULL;
    return part;
}

char *next_text(struct trial *trial)
{
    struct part part = next_part(trial);
    return pool_copy(trial->pool, part.data, strnlen(part.data, part.size));
}

void file_write_anew(const char *path, struct part part)
{
    unlink(path); /* ext4 flushes a file that is truncated and written again */
    AUTO(io_close) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    REQUIRE(fd >= 0 && io_write_all(fd, part.data, part.size, NEVER) == 0);
}

const char *next_as_file(struct trial *trial, const char *path)
{
    file_write_anew(path, next_part(trial));
    return path;
}

struct buf next_buf(struct trial *trial)
{
    struct part part = next_part(trial);
    return (struct buf){(char *)part.data, part.size, part.size};
}

void requirement_failed(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: requires %s\n", file, line, condition);
    abort();
}

bool judged(struct trial *trial, bool is_accepted)
{
    REQUIRE(is_accepted || (trial->err->code != DT_OK && *trial->err->msg));
    trial->err->code = DT_OK;
    *trial->err->msg = '\0';
    return is_accepted;
}

bool same_bytes(const void *left, size_t left_size, const void *right, size_t right_size)
{
    return left_size == right_size && (!left_size || memcmp(left, right, left_size) == 0);
}

bool path_stays_inside(const char *path)
{
    return *path && *path != '/' && !text_equal(path, "..") && !text_after(path, "../") &&
           !strstr(path, "/../") && !text_ends_with(path, "/..");
}

int socket_holding(struct part bytes, int *far_end)
{
    int ends[2];
    REQUIRE(io_socket_pair(ends) == 0);
    *far_end = io_nonblocking(ends[1]);
    REQUIRE(io_write_all(*far_end, bytes.data, bytes.size, 0) == 0);
    REQUIRE(shutdown(*far_end, SHUT_WR) == 0);
    return io_nonblocking(ends[0]);
}

void socket_drain(int fd, struct buf *out)
{
    char chunk[4 * KIB];
    for (ssize_t got; (got = recv(fd, chunk, sizeof chunk, MSG_DONTWAIT)) > 0;)
        buf_add(out, chunk, (size_t)got);
}

const char *fenced_folder_make(struct trial *trial)
{
    REQUIRE(folder_make(FENCED, 0700, trial->err) == 0);
    return FENCED;
}

void fenced_folder_remove(struct trial *trial)
{
    struct pool *pool = trial->pool;
    struct strings beside = {0};
    REQUIRE(folder_list(pool, AT_FDCWD, FENCE, &beside, trial->err) == 0 && beside.count == 1);

    struct file_list made = {0};
    const char *root = path_real(pool, FENCED);
    AUTO(io_close) int fd = open(FENCED, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    REQUIRE(file_list_walk(pool, &(struct walk){.root_fd = fd}, "", &made, trial->err) == 0);
    for (size_t i = 0; i < made.count; i++) {
        const char *real = path_real(pool, path_join(pool, FENCED, made.files[i]->path));
        REQUIRE(!real || text_equal(real, root) || path_below(root, real));
    }
    REQUIRE(path_remove(FENCED, trial->err) == 0);
}
