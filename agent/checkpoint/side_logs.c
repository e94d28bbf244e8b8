#include "agent/checkpoint/side_logs.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/files.h"
#include "common/io.h"
#include "common/text.h"

enum {
    TAIL_BYTES = 128,
    LEAST_APPENDS = 3
};

/* 0 unless the bytes before `size` are text that ends a line. */
static uint64_t hash_tail(const char *folder, const char *path, uint64_t size)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(io_close) int fd = open(path_join(&pool, folder, path), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    unsigned char tail[TAIL_BYTES];
    size_t length = MIN(size, sizeof tail);
    if (fd < 0 || length == 0 ||
        pread(fd, tail, length, (off_t)(size - length)) != (ssize_t)length ||
        tail[length - 1] != '\n')
        return 0;
    uint64_t hash = 1;
    for (size_t i = 0; i < length; i++) {
        if (tail[i] < '\b')
            return 0;
        hash = (hash ^ tail[i]) * 0x100000001b3;
    }
    return hash | 1;
}

static size_t index_of(const struct side_logs *logs, const char *path)
{
    size_t at = 0;
    while (at < logs->count && !text_equal(logs->seen[at].path, path))
        at++;
    return at;
}

bool side_logs_contain(const struct side_logs *logs, const char *path)
{
    size_t at = index_of(logs, path);
    return at < logs->count && logs->seen[at].appends >= LEAST_APPENDS;
}

/* When there is no room, it takes the place of one that has never been added to. */
static struct side_log *entry_for(struct side_logs *logs, const char *path)
{
    size_t at = index_of(logs, path);
    if (at < logs->count)
        return &logs->seen[at];
    for (size_t i = 0; i < logs->count && at == SIDE_LOG_LIMIT; i++)
        at = logs->seen[i].appends ? at : i;
    if (at == SIDE_LOG_LIMIT || strlen(path) >= sizeof logs->seen->path)
        return NULL;
    logs->count = MAX(logs->count, at + 1);
    logs->seen[at] = (struct side_log){0};
    text_copy(logs->seen[at].path, sizeof logs->seen->path, path);
    return &logs->seen[at];
}

void side_logs_note_change(struct side_logs *logs, const char *folder, const Dt__File *file)
{
    uint64_t tail = hash_tail(folder, file->path, file->size);
    struct side_log *log = tail ? entry_for(logs, file->path) : NULL;
    if (!log)
        return;
    bool was_added_to = log->tail && file->size > log->size &&
                        hash_tail(folder, file->path, log->size) == log->tail;
    log->appends = was_added_to ? log->appends + 1 : 0;
    log->size = file->size;
    log->tail = tail;
}

bool side_logs_note_open(struct side_logs *logs, const char *folder, const Dt__File *file)
{
    struct side_log *log =
        hash_tail(folder, file->path, file->size) ? entry_for(logs, file->path) : NULL;
    if (log)
        log->appends = LEAST_APPENDS;
    return log;
}
