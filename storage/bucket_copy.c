#include "storage/bucket_copy.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/io.h"
#include "storage/bucket_keys.h"

#define PIECE_BYTES MIB

Dt__BucketIndex *bucket_copy_read_index(const char *folder, struct pool *pool, struct dt_err *err)
{
    AUTO(buf_free) struct buf packed = {0};
    if (file_read(path_join(pool, folder, "index"), WEB_BODY_LIMIT, &packed, err) < 0)
        return NULL;
    Dt__BucketIndex *index =
        message_unpack(pool, &dt__bucket_index__descriptor, packed.data, packed.len);
    if (bucket_index_check(index, err) < 0)
        return NULL;
    if (index->n_versions)
        return index;
    dt_err_set(err, DT_ENOTFOUND, NULL, "there is no checkpoint");
    return NULL;
}

struct strings bucket_copy_blocks(struct pool *pool, const Dt__BucketIndex *index)
{
    struct strings names = {0};
    struct file_list files = manifest_contents(pool, index->versions[0]);
    for (size_t i = 0; i < files.count; i++) {
        if (files.files[i]->kind != DT__FILE_KIND__FILE_REGULAR)
            continue;
        const Dt__BucketContent *content = bucket_index_find(index, files.files[i]->hash);
        for (size_t k = 0; content && k < content->n_extents; k++)
            strings_add(pool, &names,
                        pool_printf(pool, BLOCK_NAME, (int)content->extents[k]->block));
    }
    return names;
}

static int append_extent(const char *folder, const Dt__Extent *extent, int to, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf piece = {0};
    const char *path = pool_printf(&pool, "%s/" BLOCK_NAME, folder, (int)extent->block);
    AUTO(io_close) int from = open(path, O_RDONLY | O_CLOEXEC);
    if (from < 0 || lseek(from, (off_t)extent->offset, SEEK_SET) < 0)
        return dt_fail_errno(err, "cannot read %s", path);
    for (uint64_t left = extent->length, size; left; left -= size) {
        size = MIN(left, PIECE_BYTES);
        if (io_read_all(from, buf_reserve(&piece, size), size, NEVER) < 0 ||
            io_write_all(to, piece.data, size, NEVER) < 0)
            return dt_fail_errno(err, "cannot copy from %s", path);
    }
    return 0;
}

static int fill_cache(const char *folder, const Dt__BucketIndex *index, const char *cache,
                      struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct file_list files = manifest_contents(&pool, index->versions[0]);
    for (size_t i = 0; i < files.count; i++) {
        if (files.files[i]->kind != DT__FILE_KIND__FILE_REGULAR)
            continue;
        const Dt__BucketContent *content = bucket_index_find(index, files.files[i]->hash);
        const char *path = checkpoint_cache_content_path(&pool, cache, files.files[i]);
        if (folder_make(path_parent(&pool, path), 0700, err) < 0)
            return -1;
        AUTO(io_close) int to = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        if (to < 0)
            return dt_fail_errno(err, "cannot write %s", path);
        for (size_t k = 0; content && k < content->n_extents; k++)
            if (append_extent(folder, content->extents[k], to, err) < 0)
                return -1;
    }
    return 0;
}

/* By way of a cache, which holds each file to its hash. */
int bucket_copy_export(const char *folder, const Dt__BucketIndex *index, const char *to,
                       struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *cache = path_join(&pool, folder, "cache");
    if (fill_cache(folder, index, cache, err) == 0 && folder_make(to, 0777, err) == 0 &&
        checkpoint_cache_export(cache, manifest_files(index->versions[0]), to, err) == 0)
        return 0;
    return dt_fail(err, DT_EFAILED, NULL, "the checkpoint cannot be unpacked: %s", err->msg);
}
