#include "coordinator/logs/archive.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/runs/run.h"
#include "proto/link.h"

#define SUFFIX "v2"
#define UNMARKED_SUFFIX "v1"

enum {
    LENGTH_BYTES = 4
};

char *archive_path(struct pool *pool, const char *folder, const char *job_id, uint32_t index,
                   const char *node_id)
{
    return pool_printf(pool, "%s/%s.%u.%s." SUFFIX, folder, job_id, index,
                       text_is_name(node_id, 32) ? node_id : "x");
}

Dt__LogBatch *archive_read(int fd, struct pool *pool)
{
    uint8_t length[LENGTH_BYTES];
    if (io_read_all(fd, length, sizeof length, NEVER) < 0)
        return NULL;
    size_t size = le_get(length, sizeof length);
    void *packed = size <= LINK_FRAME_LIMIT ? pool_alloc(pool, size) : NULL;
    if (!packed || io_read_all(fd, packed, size, NEVER) < 0)
        return NULL;
    return message_unpack(pool, &dt__log_batch__descriptor, packed, size);
}

bool archive_is_whole(const char *path)
{
    AUTO(io_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO(pool_free) struct pool pool = {0};
    bool is_whole = false;
    for (const Dt__LogBatch *batch; fd >= 0 && (batch = archive_read(fd, &pool)); pool_free(&pool))
        is_whole = batch->caught_up;
    return is_whole && text_ends_with(path, SUFFIX);
}

void archive_skip_to(Dt__LogBatch *batch, uint64_t offset)
{
    uint64_t unread = batch->next_offset > offset ? batch->next_offset - offset : 0;
    size_t kept = (size_t)MIN(batch->records.len, unread);
    if (kept < batch->records.len)
        batch->records.data += batch->records.len - kept;
    batch->records.len = kept;
    batch->lost_bytes = MIN(batch->lost_bytes, unread - kept);
}

int archive_open(struct archive *archive, const char *path, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    *archive = (struct archive){.fd = -1};
    if (folder_make(path_parent(&pool, path), 0700, err) < 0)
        return -1;
    if (text_ends_with(path, SUFFIX) && !file_exists(path)) { /* it may have begun in version 1 */
        int stem = (int)(strlen(path) - strlen(SUFFIX));
        rename(pool_printf(&pool, "%.*s" UNMARKED_SUFFIX, stem, path), path);
    }
    if ((archive->fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600)) < 0)
        return dt_fail_errno(err, "cannot open %s", path);
    for (const Dt__LogBatch *batch; (batch = archive_read(archive->fd, &pool)); pool_free(&pool)) {
        archive->next_offset = batch->next_offset;
        archive->size = (uint64_t)lseek(archive->fd, 0, SEEK_CUR);
    }
    return ftruncate(archive->fd, (off_t)archive->size) < 0
               ? dt_fail_errno(err, "cannot write %s", path)
               : 0;
}

static void append(struct archive *archive, const Dt__LogBatch *batch, uint64_t limit, bool is_last)
{
    AUTO(buf_free) struct buf packed = {0};
    Dt__LogBatch kept = *batch;
    kept.caught_up = is_last;
    if (archive->size > limit && ftruncate(archive->fd, 0) == 0) {
        archive->unstated_loss = archive->next_offset;
        archive->size = 0;
    }
    kept.lost_bytes += archive->unstated_loss;
    archive->next_offset = batch->next_offset;
    buf_add(&packed, (uint8_t[LENGTH_BYTES]){0}, LENGTH_BYTES);
    message_pack(&kept, &packed);
    le_put(packed.data, packed.len - LENGTH_BYTES, LENGTH_BYTES);
    bool is_written = io_write_all(archive->fd, packed.data, packed.len, NEVER) == 0;
    archive->unstated_loss = is_written ? 0 : kept.lost_bytes + kept.records.len;
    if (is_written)
        archive->size += packed.len;
    else if (ftruncate(archive->fd, (off_t)archive->size) < 0)
        io_close(&archive->fd);
}

void archive_add(struct archive *archive, const Dt__LogBatch *batch, uint64_t limit)
{
    append(archive, batch, limit, false);
}

void archive_end(struct archive *archive)
{
    Dt__LogBatch nothing = DT__LOG_BATCH__INIT;
    nothing.next_offset = archive->next_offset;
    append(archive, &nothing, UINT64_MAX, true);
}

void archive_close(struct archive *archive)
{
    Dt__LogBatch nothing = DT__LOG_BATCH__INIT;
    nothing.next_offset = archive->next_offset;
    if (archive->unstated_loss)
        archive_add(archive, &nothing, UINT64_MAX);
    io_close(&archive->fd);
}

struct archives archives_find(struct pool *pool, const char *cluster, const struct run *past_run)
{
    struct archives found = {0};
    struct run run = past_run ? *past_run : (struct run){0};
    struct strings names = {0};
    struct dt_err ignored;
    if (past_run || run_load(pool, cluster, &run, &ignored) == 0)
        folder_list(pool, AT_FDCWD, run_path(pool, &run, RUN_LOGS), &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        char *rest = pool_string(pool, names.items[i]);
        const char *job_id = text_split(&rest, '.'), *index = text_split(&rest, '.'),
                   *node_id = text_split(&rest, '.');
        int64_t number;
        bool is_archive = rest && (text_equal(rest, SUFFIX) || text_equal(rest, UNMARKED_SUFFIX));
        if (!is_archive || !parse_count(index, &number))
            continue;
        const char *path = path_join(pool, run_path(pool, &run, RUN_LOGS), names.items[i]);
        POOL_APPEND(
            pool, found.items, found.count,
            ((struct archived){path, job_id, node_id, (uint32_t)number, text_equal(rest, SUFFIX)}));
    }
    return found;
}
