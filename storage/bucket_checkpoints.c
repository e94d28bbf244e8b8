/* Reaching a bucket's checkpoints, and reading from it. */
#include "storage/bucket_keys.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "storage/download.h"

enum {
    CONNECTIONS = 8
};

static int locate_in(struct store *store, enum purpose purpose, enum holder holder, int block,
                     struct pool *pool, struct access *access, struct dt_err *err)
{
    Dt__Object object = DT__OBJECT__INIT;
    const char *name = block == THE_INDEX   ? "index"
                       : block == THE_PROBE ? "probe"
                                            : pool_printf(pool, BLOCK_NAME, block);
    object.key = store_key(pool, store, path_join(pool, BUCKET_CHECKPOINT_FOLDER, name));
    return store_locate(store, purpose, holder, &object, pool, access, err);
}

static int locate(const struct bucket_access *bucket, enum purpose purpose, int block,
                  struct pool *pool, struct access *access, struct dt_err *err)
{
    const Dt__StoreAccess *given = bucket->access;
    if (bucket->store)
        return locate_in(bucket->store, purpose, FOR_OURSELVES, block, pool, access, err);
    if (given->n_read_urls <= BLOCK_COUNT || given->n_write_urls <= BLOCK_COUNT)
        return dt_fail(err, DT_EPROTO, NULL, "the access to the bucket is incomplete");
    *access =
        (struct access){purpose == TO_WRITE ? given->write_method : NULL,
                        (purpose == TO_WRITE ? given->write_urls : given->read_urls)[block + 1],
                        .bearer = given->bearer};
    return 0;
}

Dt__StoreAccess *bucket_grant_access(struct store *store, struct pool *pool, struct dt_err *err)
{
    Dt__StoreAccess *grant = NEW_MESSAGE(pool, store_access);
    grant->address = pool_string(pool, store->address);
    for (int block = THE_INDEX; block < BLOCK_COUNT; block++) {
        struct access write, read;
        if (locate_in(store, TO_WRITE, FOR_A_NODE, block, pool, &write, err) < 0 ||
            locate_in(store, TO_READ, FOR_A_NODE, block, pool, &read, err) < 0)
            return NULL;
        POOL_APPEND(pool, grant->read_urls, grant->n_read_urls, (char *)read.url);
        POOL_APPEND(pool, grant->write_urls, grant->n_write_urls, (char *)write.url);
        grant->write_method = (char *)write.method;
        grant->bearer = pool_string(pool, write.bearer ? write.bearer : "");
        grant->lasts_ms = write.lasts_ms;
    }
    return grant;
}

static bool is_a_version(const struct web_reply *reply)
{
    const char *version = web_header(reply, "x-amz-version-id");
    return *version && strcmp(version, "null") != 0;
}

static void note_versioning(const struct bucket_access *bucket, const struct web_reply *reply)
{
    if (bucket->is_versioned && is_a_version(reply))
        *bucket->is_versioned = true;
}

static int send_to(struct web *web, const struct access *access, struct web_request request,
                   struct web_reply *reply, struct dt_err *err)
{
    request.method = access->method;
    request.url = access->url;
    request.bearer = access->bearer;
    if (web_call(web, &request, reply, err) < 0)
        return -1;
    return web_succeeded(reply) ? 0 : store_refusal(reply, err);
}

static int call_store(struct store *store, enum purpose purpose, enum holder holder, int block,
                      struct web_request request, struct web_reply *reply, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_close) struct web web = {.cancellation = store->cancellation};
    struct access access;
    web_reply_free(reply);
    return locate_in(store, purpose, holder, block, &pool, &access, err) < 0
               ? -1
               : send_to(&web, &access, request, reply, err);
}

int bucket_try_access(struct store *store, enum holder holder, struct dt_err *err)
{
    AUTO(web_reply_free) struct web_reply reply = {0};
    /* Twice, because overwriting may take more rights than making. */
    for (int i = 0; i < 2; i++)
        if (call_store(store, TO_WRITE, holder, THE_PROBE,
                       (struct web_request){.size = 1, .text = "\n"}, &reply, err) < 0)
            return dt_wrap(err, "cannot write to %s", store->address);
    if (call_store(store, TO_READ, holder, THE_PROBE, (struct web_request){0}, &reply, err) < 0)
        return dt_wrap(err, "cannot read from %s", store->address);
    return 0;
}

bool bucket_may_keep_old(struct store *store)
{
    AUTO(web_reply_free) struct web_reply reply = {0};
    /* Google's replies do not show it. */
    return text_after(store->address, "gs://") ||
           (call_store(store, TO_READ, FOR_OURSELVES, THE_PROBE, (struct web_request){0}, &reply,
                       &(struct dt_err){0}) == 0 &&
            is_a_version(&reply));
}

int bucket_index_write(const struct bucket_access *bucket, struct web *web, int block,
                       struct web_request request, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct access access;
    if (locate(bucket, TO_WRITE, block, &pool, &access, err) < 0 ||
        send_to(web, &access, request, &reply, err) < 0)
        return -1;
    note_versioning(bucket, &reply);
    return 0;
}

int bucket_index_save(const struct bucket_access *bucket, Dt__BucketIndex *index,
                      struct dt_err *err)
{
    AUTO(web_close) struct web web = {.cancellation = bucket->cancellation};
    AUTO(buf_free) struct buf packed = {0};
    index->format = message_format(&dt__bucket_index__descriptor);
    message_pack(index, &packed);
    return bucket_index_write(bucket, &web, THE_INDEX,
                              (struct web_request){.size = packed.len, .text = packed.data}, err);
}

/* To a key that may not list the bucket, S3 says 403 both for an index that is absent and for one
 * that it may not read. A write on condition tells them apart, once the bucket has shown that it
 * heeds the condition. */
static bool create_if_absent(struct store *store, Dt__BucketIndex *empty)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    AUTO(buf_free) struct buf packed = {0};
    struct dt_err ignored;
    empty->format = message_format(&dt__bucket_index__descriptor);
    message_pack(empty, &packed);
    struct web_request request = {.size = packed.len, .text = packed.data};
    strings_add(&pool, &request.headers, "If-None-Match: *");
    if (bucket_try_access(store, FOR_OURSELVES, &ignored) < 0)
        return false;
    call_store(store, TO_WRITE, FOR_OURSELVES, THE_PROBE, request, &reply, &ignored);
    return reply.status == 412 &&
           call_store(store, TO_WRITE, FOR_OURSELVES, THE_INDEX, request, &reply, &ignored) == 0;
}

int bucket_index_check(const Dt__BucketIndex *index, struct dt_err *err)
{
    if (index && index->format > message_format(&dt__bucket_index__descriptor))
        return dt_fail(err, DT_EUNSUPPORTED, "upgrade dtrain", "its index has format %u",
                       index->format);
    bool is_sound = index && index->format;
    for (size_t i = 0; is_sound && i < index->n_versions; i++)
        is_sound = manifest_check(index->versions[i], err) == 0;
    for (size_t i = 0; is_sound && i < index->n_contents; i++) {
        const Dt__BucketContent *content = index->contents[i];
        is_sound = content->hash.len == CONTENT_HASH_BYTES;
        for (size_t k = 0; is_sound && k < content->n_extents; k++)
            is_sound = content->extents[k]->block < BLOCK_COUNT &&
                       content->extents[k]->length < INT64_MAX / 2;
    }
    return is_sound ? 0 : dt_fail(err, DT_EPROTO, NULL, "its index is damaged");
}

Dt__BucketIndex *bucket_index_read(const struct bucket_access *bucket, bool creates,
                                   struct pool *pool, struct dt_err *err)
{
    AUTO(web_close) struct web web = {.cancellation = bucket->cancellation};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct access access;
    if (locate(bucket, TO_READ, THE_INDEX, pool, &access, err) < 0 ||
        web_call(&web, &(struct web_request){.url = access.url, .bearer = access.bearer}, &reply,
                 err) < 0)
        return NULL;
    Dt__BucketIndex *empty = NEW_MESSAGE(pool, bucket_index);
    if (reply.status == 404)
        return creates && bucket_index_save(bucket, empty, err) < 0 ? NULL : empty;
    if (reply.status == 403 && creates && bucket->store && create_if_absent(bucket->store, empty))
        return empty;
    if (!web_succeeded(&reply)) {
        store_refusal(&reply, err);
        if (reply.status == 403 && strstr(access.url, "X-Amz-Signature"))
            dt_err_hint(err, "allow s3:GetObject and s3:PutObject, and s3:ListBucket, without "
                             "which an absent index is refused too");
        return NULL;
    }
    note_versioning(bucket, &reply);
    Dt__BucketIndex *index =
        message_unpack(pool, &dt__bucket_index__descriptor, reply.body.data, reply.body.len);
    return bucket_index_check(index, err) < 0 ? NULL : index;
}

const Dt__Version *bucket_index_newest(const Dt__BucketIndex *index)
{
    return index->n_versions ? index->versions[0]->version : NULL;
}

int bucket_contents_compare(const void *left, const void *right)
{
    return memcmp((*(Dt__BucketContent *const *)left)->hash.data,
                  (*(Dt__BucketContent *const *)right)->hash.data, CONTENT_HASH_BYTES);
}

const Dt__BucketContent *bucket_index_find(const Dt__BucketIndex *index, ProtobufCBinaryData hash)
{
    Dt__BucketContent wanted = {.hash = hash}, *key = &wanted;
    Dt__BucketContent **found = index->n_contents
                                    ? bsearch(&key, index->contents, index->n_contents,
                                              sizeof(Dt__BucketContent *), bucket_contents_compare)
                                    : NULL;
    return found ? *found : NULL;
}

struct getting {
    const struct bucket_access *bucket;
    const Dt__BucketIndex *index;
    const char *cache;
    struct file_list files; /* by their paths in the cache */
};

struct arrival {
    int fd;
    crypto_generichash_state *hash;
    struct transfer_meter meter;
};

static int arrive(void *context, const char *data, size_t size, struct dt_err *err)
{
    const struct arrival *arrival = context;
    if (io_write_all(arrival->fd, data, size, NEVER) < 0)
        return dt_fail_errno(err, "cannot keep a copy");
    crypto_generichash_update(arrival->hash, (const uint8_t *)data, size);
    meter_add(arrival->meter, size);
    return 0;
}

static int get_content(void *context, struct web *web, size_t number, struct dt_err *err)
{
    const struct getting *getting = context;
    const Dt__File *file = getting->files.files[number];
    const Dt__BucketContent *content = bucket_index_find(getting->index, file->hash);
    AUTO(pool_free) struct pool pool = {0};
    const char *partial = pool_printf(&pool, "%s.partial", file->path);
    AUTO(io_close) int fd = open(partial, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    crypto_generichash_state hash;
    uint64_t present;
    if (fd < 0 || checkpoint_cache_pour(fd, -1, &hash, &present) < 0)
        return dt_fail_errno(err, "cannot keep a copy");
    struct arrival arrival = {fd, &hash, getting->bucket->meter};
    for (size_t i = 0; content && i < content->n_extents; i++) {
        const Dt__Extent *extent = content->extents[i];
        uint64_t skipped = MIN(present, extent->length);
        struct access access;
        present -= skipped;
        if (locate(getting->bucket, TO_READ, (int)extent->block, &pool, &access, err) < 0)
            return -1;
        Dt__Object block = DT__OBJECT__INIT;
        block.url = (char *)access.url;
        block.has_no_size = true;
        if (download_range(&(struct download){web, NULL, access.bearer, &block,
                                              extent->offset + skipped, extent->length - skipped,
                                              .to = {arrive, &arrival}},
                           err) < 0) {
            bool is_gone = err->code == DT_ENOTFOUND || err->code == DT_ESTATE;
            return is_gone ? dt_fail(err, DT_EPROTO, NULL, "its block %u is missing", extent->block)
                           : -1;
        }
    }
    if (!checkpoint_cache_hash_matches(&hash, file)) {
        unlink(partial);
        return dt_fail(err, DT_EPROTO, NULL, "its copy of %.200s is damaged", file->origin);
    }
    return rename(partial, file->path) < 0 ? dt_fail_errno(err, "cannot keep a copy") : 0;
}

int bucket_checkpoint_get(const struct bucket_access *bucket, const Dt__BucketIndex *index,
                          const Dt__Manifest *manifest, const char *cache, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct getting getting = {bucket, index, .cache = cache};
    const Dt__Holding *own = checkpoint_cache_holding(&pool, cache, manifest, err);
    if (!own)
        return -1;
    struct file_list contents = manifest_contents(&pool, manifest);
    for (size_t i = 0; i < contents.count; i++) {
        Dt__File *file = message_copy(&pool, contents.files[i]);
        file->origin = file->path;
        file->path = checkpoint_cache_content_path(&pool, cache, file);
        if (!holding_has(own, i))
            file_list_add(&pool, &getting.files, file);
    }
    file_list_sort(&getting.files);
    uint64_t bytes = file_list_bytes(&getting.files);
    if (checkpoint_cache_check_room(cache, bytes, bytes, err) < 0 ||
        checkpoint_cache_save_manifest(cache, manifest, err) < 0)
        return -1;
    return web_each(getting.files.count, CONNECTIONS, bucket->cancellation, get_content, &getting,
                    err);
}
