/* Copying the checkpoint folder aside. */
#include "agent/checkpoint/internal.h"

#include <fcntl.h>

#include "common/io.h"

enum {
    OPEN_AT_ONCE = 512
};

struct batch {
    Dt__File *files[OPEN_AT_ONCE];
    int fds[OPEN_AT_ONCE];
    size_t count;
};

static void batch_close(struct batch *batch)
{
    while (batch->count)
        io_close(&batch->fds[--batch->count]);
}

static int open_unchanged(const char *folder, Dt__File *file, struct batch *batch,
                          struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    int fd = open(path_join(&pool, folder, file->path), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct stat info;
    Dt__File now;
    if (fd < 0 || fstat(fd, &info) < 0) {
        io_close(&fd);
        dt_err_set_errno(err, "cannot read %s", file->path);
        err->code = err->code == DT_ENOTFOUND ? DT_ESTATE : err->code;
        return -1;
    }
    batch->files[batch->count] = file;
    batch->fds[batch->count++] = fd;
    file_describe(&now, &info);
    return now.stamp == file->stamp ? 0
                                    : dt_fail(err, DT_ESTATE, NULL, "%s has changed", file->path);
}

static int copy_batch(const char *vault, struct pool *pool, struct batch *batch, struct dt_err *err)
{
    for (size_t i = 0; i < batch->count; i++)
        if (vault_add(pool, vault, batch->fds[i], batch->files[i], err) < 0)
            return -1;
    batch_close(batch);
    return 0;
}

/* All are opened before any is read, so the script may meanwhile replace or delete them. */
int snapshot_copy(const struct checkpoints *checkpoints, struct file_list known,
                  struct snapshot *snapshot, struct dt_err *err)
{
    struct file_list changed = {0};
    for (size_t i = 0; i < snapshot->files.count; i++) {
        Dt__File *file = snapshot->files.files[i];
        const Dt__File *before = file_list_find(&known, file->path);
        if (file->kind != DT__FILE_KIND__FILE_REGULAR)
            continue;
        if (before && before->stamp == file->stamp && before->size == file->size)
            file->hash = (ProtobufCBinaryData){
                before->hash.len, pool_copy(&snapshot->pool, before->hash.data, before->hash.len)};
        else
            file_list_add(&snapshot->pool, &changed, file);
    }
    uint64_t bytes = file_list_bytes(&changed);
    if (vault_check_room(checkpoints->vault, bytes, bytes, err) < 0)
        return -1;
    AUTO(batch_close) struct batch batch = {.count = 0};
    for (size_t i = 0; i < changed.count; i++) {
        bool is_last = i + 1 == changed.count || batch.count + 1 == OPEN_AT_ONCE;
        if (open_unchanged(checkpoints->folder, changed.files[i], &batch, err) < 0 ||
            (is_last && copy_batch(checkpoints->vault, &snapshot->pool, &batch, err) < 0))
            return -1;
    }
    return 0;
}
