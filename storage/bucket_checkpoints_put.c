/* Adding a version to a bucket. */
#include "storage/bucket_keys.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "common/io.h"
#include "storage/download.h"

#define LEAST_BLOCK_BYTES (64 * MIB)
#define MOST_BLOCK_BYTES ((uint64_t)5000 * 1000 * 1000) /* for one PUT */
#define WORTH_SHARING_BYTES (128 * KIB) /* a smaller file would keep a whole old block alive */

/* Two versions, and the new blocks of a third, always fit. */
enum {
    MOST_NEW_BLOCKS = 32,
    MOST_SHARED_BLOCKS = 32,
    CONNECTIONS = 4
};

struct packed {
    const char *path;
    uint64_t start, size; /* in the new contents, laid end to end */
};

struct packing {
    const struct bucket_access *bucket;
    struct packed *files;
    size_t file_count;
    uint64_t bytes, block_bytes;
    uint32_t blocks[BLOCK_COUNT]; /* free ones, in the order of use */
};

static size_t mark_blocks(const Dt__BucketContent *content, bool used[BLOCK_COUNT])
{
    size_t added = 0;
    for (size_t i = 0; content && i < content->n_extents; i++) {
        added += !used[content->extents[i]->block];
        used[content->extents[i]->block] = true;
    }
    return added;
}

static void mark_all_blocks(const Dt__BucketIndex *index, bool used[BLOCK_COUNT])
{
    for (size_t i = 0; i < index->n_contents; i++)
        mark_blocks(index->contents[i], used);
}

/* Each once, sorted, and with no extents yet. */
static Dt__BucketIndex *list_contents(struct pool *pool, const Dt__BucketIndex *next)
{
    Dt__BucketIndex *list = NEW_MESSAGE(pool, bucket_index);
    for (size_t i = 0; i < next->n_versions; i++) {
        struct file_list contents = manifest_contents(pool, next->versions[i]);
        for (size_t k = 0; k < contents.count; k++) {
            Dt__BucketContent *content = NEW_MESSAGE(pool, bucket_content);
            content->hash = contents.files[k]->hash;
            if (contents.files[k]->kind == DT__FILE_KIND__FILE_REGULAR)
                POOL_APPEND(pool, list->contents, list->n_contents, content);
        }
    }
    if (list->n_contents)
        qsort(list->contents, list->n_contents, sizeof(Dt__BucketContent *),
              bucket_contents_compare);
    size_t kept = 0;
    for (size_t i = 0; i < list->n_contents; i++)
        if (!kept || bucket_contents_compare(&list->contents[kept - 1], &list->contents[i]))
            list->contents[kept++] = list->contents[i];
    list->n_contents = kept;
    return list;
}

/* Those of the new version that have to be sent, by their paths in the cache. */
static struct file_list choose_files(struct pool *pool, const char *cache,
                                     const Dt__BucketIndex *index, const Dt__Manifest *manifest)
{
    struct file_list files = {0}, contents = manifest_contents(pool, manifest);
    bool shared[BLOCK_COUNT] = {0};
    size_t shared_count = 0;
    for (size_t i = 0; i < contents.count; i++) {
        Dt__File *file = message_copy(pool, contents.files[i]);
        if (file->kind != DT__FILE_KIND__FILE_REGULAR)
            continue;
        const Dt__BucketContent *there =
            file->size >= WORTH_SHARING_BYTES ? bucket_index_find(index, file->hash) : NULL;
        bool with_it[BLOCK_COUNT];
        memcpy(with_it, shared, sizeof shared);
        if (there && shared_count + mark_blocks(there, with_it) <= MOST_SHARED_BLOCKS) {
            shared_count += mark_blocks(there, shared);
            continue;
        }
        file->path = checkpoint_cache_content_path(pool, cache, file);
        file_list_add(pool, &files, file);
    }
    file_list_sort(&files);
    return files;
}

/* In a random order, so that a lead that has been replaced and does not know it is unlikely to
 * write where its successor does. */
static size_t find_free_blocks(const Dt__BucketIndex *index, uint32_t blocks[BLOCK_COUNT])
{
    bool used[BLOCK_COUNT] = {0};
    mark_all_blocks(index, used);
    uint32_t count = 0;
    for (uint32_t block = 0; block < BLOCK_COUNT; block++) {
        if (used[block])
            continue;
        uint32_t other = randombytes_uniform(count + 1);
        blocks[count++] = blocks[other];
        blocks[other] = block;
    }
    return count;
}

static void lay_out(struct pool *pool, struct packing *packing, struct file_list files,
                    const Dt__BucketIndex *index, Dt__BucketIndex *next)
{
    const Dt__BucketIndex *list = list_contents(pool, next);
    next->contents = list->contents;
    next->n_contents = list->n_contents;
    for (size_t i = 0; i < next->n_contents; i++) {
        const Dt__BucketContent *there = bucket_index_find(index, next->contents[i]->hash);
        next->contents[i] = there ? message_copy(pool, there) : next->contents[i];
    }
    uint64_t at = 0, size = packing->block_bytes;
    for (size_t i = 0; i < files.count; i++) {
        const Dt__File *file = files.files[i];
        Dt__BucketContent *content = (Dt__BucketContent *)bucket_index_find(next, file->hash);
        POOL_APPEND(pool, packing->files, packing->file_count,
                    ((struct packed){file->path, at, file->size}));
        content->extents = NULL;
        content->n_extents = 0;
        for (uint64_t end = at + file->size; at < end;) {
            Dt__Extent *extent = NEW_MESSAGE(pool, extent);
            extent->block = packing->blocks[at / size];
            extent->offset = at % size;
            extent->length = MIN(end - at, size - extent->offset);
            POOL_APPEND(pool, content->extents, content->n_extents, extent);
            at += extent->length;
        }
    }
}

struct block {
    const struct packing *packing;
    const struct web *web;
    uint64_t start;
};

static int read_packed(void *context, uint64_t offset, void *data, size_t size, struct dt_err *err)
{
    const struct block *block = context;
    const struct packing *packing = block->packing;
    uint64_t from = block->start + offset;
    if (cancellation_is_due(block->web->cancellation))
        return dt_fail(err, DT_ECANCELLED, NULL, "stopped");
    for (const struct packed *file = packing->files; file < packing->files + packing->file_count;
         file++) {
        uint64_t start = MAX(from, file->start), end = MIN(from + size, file->start + file->size);
        if (start >= end)
            continue;
        AUTO(io_close) int fd = open(file->path, O_RDONLY | O_CLOEXEC);
        if (slice_read(&(struct slice){.fd = fd}, start - file->start,
                       (char *)data + (start - from), end - start, err) < 0)
            return dt_wrap(err, "this node's copy");
    }
    meter_add(packing->bucket->meter, size);
    return 0;
}

static int send_block(void *context, struct web *web, size_t number, struct dt_err *err)
{
    const struct packing *packing = context;
    struct block block = {packing, web, number * packing->block_bytes};
    struct web_request request = {.size = MIN(packing->block_bytes, packing->bytes - block.start),
                                  .give = read_packed,
                                  .context = &block};
    return bucket_index_write(packing->bucket, web, (int)packing->blocks[number], request, err);
}

/* A signed URL for PUT cannot delete. */
static void empty_freed_blocks(const struct bucket_access *bucket, const Dt__BucketIndex *before,
                               const Dt__BucketIndex *after)
{
    AUTO(web_close) struct web web = {.cancellation = bucket->cancellation};
    bool was_used[BLOCK_COUNT] = {0}, is_used[BLOCK_COUNT] = {0};
    mark_all_blocks(before, was_used);
    mark_all_blocks(after, is_used);
    for (int block = 0; block < BLOCK_COUNT; block++)
        if (was_used[block] && !is_used[block] &&
            bucket_index_write(bucket, &web, block, (struct web_request){0}, &(struct dt_err){0}) <
                0)
            return;
}

int bucket_checkpoint_put(const struct bucket_access *bucket, const char *cache,
                          const Dt__Manifest *manifest, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__BucketIndex *index = bucket_index_read(bucket, false, &pool, err);
    if (!index || version_compare(bucket_index_newest(index), manifest->version) >= 0)
        return index ? 0 : -1;
    Dt__BucketIndex next = DT__BUCKET_INDEX__INIT;
    Dt__Manifest *versions[] = {(Dt__Manifest *)manifest, NULL};
    for (size_t i = index->n_versions; i-- > 0;)
        if (!version_same_save(index->versions[i]->version, manifest->version))
            versions[1] = index->versions[i];
    next.versions = versions;
    next.n_versions = versions[1] ? 2 : 1;
    struct file_list files = choose_files(&pool, cache, index, manifest);
    struct packing packing = {bucket, .bytes = file_list_bytes(&files)};
    size_t free_count = find_free_blocks(index, packing.blocks),
           room = MIN(free_count, MOST_NEW_BLOCKS);
    packing.block_bytes = MAX(LEAST_BLOCK_BYTES, packing.bytes / MAX(room, 1) + 1);
    if (!room || packing.block_bytes > MOST_BLOCK_BYTES)
        return dt_fail(err, DT_ELIMIT, NULL, "a version may have 160 GB of new files");
    lay_out(&pool, &packing, files, index, &next);
    size_t count = (packing.bytes + packing.block_bytes - 1) / packing.block_bytes;
    const Dt__BucketIndex *now =
        web_each(count, CONNECTIONS, bucket->cancellation, send_block, &packing, err) < 0
            ? NULL
            : bucket_index_read(bucket, false, &pool, err);
    if (now && version_compare(bucket_index_newest(now), bucket_index_newest(index)) != 0)
        return dt_fail(err, DT_ESTATE, NULL, "another job, or an earlier lead, is writing there");
    if (!now || bucket_index_save(bucket, &next, err) < 0)
        return -1;
    empty_freed_blocks(bucket, index, &next);
    return 0;
}
