/* Reaching a shelf, and reading from it. */
#include "storage/shelf_keys.h"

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
                                            : pool_printf(pool, "block-%03d", block);
    object.key = store_key(pool, store, path_join(pool, SHELF_FOLDER, name));
    return store_locate(store, purpose, holder, &object, pool, access, err);
}

static int locate(const struct shelf *shelf, enum purpose purpose, int block, struct pool *pool,
                  struct access *access, struct dt_err *err)
{
    const Dt__StoreAccess *given = shelf->access;
    if (shelf->store)
        return locate_in(shelf->store, purpose, FOR_OURSELVES, block, pool, access, err);
    if (given->n_read_urls <= BLOCK_COUNT || given->n_write_urls <= BLOCK_COUNT)
        return dt_fail(err, DT_EPROTO, NULL, "the access to the bucket is incomplete");
    *access =
        (struct access){purpose == TO_WRITE ? given->write_method : NULL,
                        (purpose == TO_WRITE ? given->write_urls : given->read_urls)[block + 1],
                        .bearer = given->bearer};
    return 0;
}

Dt__StoreAccess *shelf_grant(struct store *store, struct pool *pool, struct dt_err *err)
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

static void note_versioning(const struct shelf *shelf, const struct web_reply *reply)
{
    if (shelf->is_versioned && is_a_version(reply))
        *shelf->is_versioned = true;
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

int shelf_try(struct store *store, enum holder holder, struct dt_err *err)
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

bool shelf_may_keep_old(struct store *store)
{
    AUTO(web_reply_free) struct web_reply reply = {0};
    /* Google's replies do not show it. */
    return text_after(store->address, "gs://") ||
           (call_store(store, TO_READ, FOR_OURSELVES, THE_PROBE, (struct web_request){0}, &reply,
                       &(struct dt_err){0}) == 0 &&
            is_a_version(&reply));
}

int shelf_write(const struct shelf *shelf, struct web *web, int block, struct web_request request,
                struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct access access;
    if (locate(shelf, TO_WRITE, block, &pool, &access, err) < 0 ||
        send_to(web, &access, request, &reply, err) < 0)
        return -1;
    note_versioning(shelf, &reply);
    return 0;
}

int shelf_write_index(const struct shelf *shelf, Dt__Shelf *index, struct dt_err *err)
{
    AUTO(web_close) struct web web = {.cancellation = shelf->cancellation};
    AUTO(buf_free) struct buf packed = {0};
    index->format = message_format(&dt__shelf__descriptor);
    message_pack(index, &packed);
    return shelf_write(shelf, &web, THE_INDEX,
                       (struct web_request){.size = packed.len, .text = packed.data}, err);
}

/* To a key that may not list the bucket, S3 says 403 both for an index that is absent and for one
 * that it may not read. A write on condition tells them apart, once the bucket has shown that it
 * heeds the condition. */
static bool create_if_absent(struct store *store, Dt__Shelf *empty)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    AUTO(buf_free) struct buf packed = {0};
    struct dt_err ignored;
    empty->format = message_format(&dt__shelf__descriptor);
    message_pack(empty, &packed);
    struct web_request request = {.size = packed.len, .text = packed.data};
    strings_add(&pool, &request.headers, "If-None-Match: *");
    if (shelf_try(store, FOR_OURSELVES, &ignored) < 0)
        return false;
    call_store(store, TO_WRITE, FOR_OURSELVES, THE_PROBE, request, &reply, &ignored);
    return reply.status == 412 &&
           call_store(store, TO_WRITE, FOR_OURSELVES, THE_INDEX, request, &reply, &ignored) == 0;
}

static int check_index(const Dt__Shelf *index, struct dt_err *err)
{
    if (index && index->format > message_format(&dt__shelf__descriptor))
        return dt_fail(err, DT_EUNSUPPORTED, "upgrade dtrain", "its index has format %u",
                       index->format);
    bool is_sound = index && index->format;
    for (size_t i = 0; is_sound && i < index->n_versions; i++)
        is_sound = manifest_check(index->versions[i], err) == 0;
    for (size_t i = 0; is_sound && i < index->n_contents; i++) {
        const Dt__ShelvedContent *content = index->contents[i];
        is_sound = content->hash.len == CONTENT_HASH_BYTES;
        for (size_t k = 0; is_sound && k < content->n_extents; k++)
            is_sound = content->extents[k]->block < BLOCK_COUNT &&
                       content->extents[k]->length < INT64_MAX / 2;
    }
    return is_sound ? 0 : dt_fail(err, DT_EPROTO, NULL, "its index is damaged");
}

Dt__Shelf *shelf_read(const struct shelf *shelf, bool creates, struct pool *pool,
                      struct dt_err *err)
{
    AUTO(web_close) struct web web = {.cancellation = shelf->cancellation};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct access access;
    if (locate(shelf, TO_READ, THE_INDEX, pool, &access, err) < 0 ||
        web_call(&web, &(struct web_request){.url = access.url, .bearer = access.bearer}, &reply,
                 err) < 0)
        return NULL;
    Dt__Shelf *empty = NEW_MESSAGE(pool, shelf);
    if (reply.status == 404)
        return creates && shelf_write_index(shelf, empty, err) < 0 ? NULL : empty;
    if (reply.status == 403 && creates && shelf->store && create_if_absent(shelf->store, empty))
        return empty;
    if (!web_succeeded(&reply)) {
        store_refusal(&reply, err);
        if (reply.status == 403 && strstr(access.url, "X-Amz-Signature"))
            dt_err_hint(err, "allow s3:GetObject and s3:PutObject, and s3:ListBucket, without "
                             "which an absent index is refused too");
        return NULL;
    }
    note_versioning(shelf, &reply);
    Dt__Shelf *index =
        message_unpack(pool, &dt__shelf__descriptor, reply.body.data, reply.body.len);
    return check_index(index, err) < 0 ? NULL : index;
}

const Dt__Version *shelf_newest(const Dt__Shelf *index)
{
    return index->n_versions ? index->versions[0]->version : NULL;
}

int shelf_compare_contents(const void *left, const void *right)
{
    return memcmp((*(Dt__ShelvedContent *const *)left)->hash.data,
                  (*(Dt__ShelvedContent *const *)right)->hash.data, CONTENT_HASH_BYTES);
}

const Dt__ShelvedContent *shelf_find(const Dt__Shelf *index, ProtobufCBinaryData hash)
{
    Dt__ShelvedContent wanted = {.hash = hash}, *key = &wanted;
    Dt__ShelvedContent **found = index->n_contents
                                     ? bsearch(&key, index->contents, index->n_contents,
                                               sizeof(Dt__ShelvedContent *), shelf_compare_contents)
                                     : NULL;
    return found ? *found : NULL;
}

struct getting {
    const struct shelf *shelf;
    const Dt__Shelf *index;
    const char *vault;
    struct file_list files; /* by their paths in the vault */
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
    const Dt__ShelvedContent *content = shelf_find(getting->index, file->hash);
    AUTO(pool_free) struct pool pool = {0};
    const char *partial = pool_printf(&pool, "%s.partial", file->path);
    AUTO(io_close) int fd = open(partial, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    crypto_generichash_state hash;
    uint64_t present;
    if (fd < 0 || vault_pour(fd, -1, &hash, &present) < 0)
        return dt_fail_errno(err, "cannot keep a copy");
    struct arrival arrival = {fd, &hash, getting->shelf->meter};
    for (size_t i = 0; content && i < content->n_extents; i++) {
        const Dt__Extent *extent = content->extents[i];
        uint64_t skipped = MIN(present, extent->length);
        struct access access;
        present -= skipped;
        if (locate(getting->shelf, TO_READ, (int)extent->block, &pool, &access, err) < 0)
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
    if (!vault_hash_matches(&hash, file)) {
        unlink(partial);
        return dt_fail(err, DT_EPROTO, NULL, "its copy of %.200s is damaged", file->origin);
    }
    return rename(partial, file->path) < 0 ? dt_fail_errno(err, "cannot keep a copy") : 0;
}

int shelf_get(const struct shelf *shelf, const Dt__Shelf *index, const Dt__Manifest *manifest,
              const char *vault, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct getting getting = {shelf, index, .vault = vault};
    const Dt__Holding *own = vault_holding(&pool, vault, manifest, err);
    if (!own)
        return -1;
    struct file_list contents = manifest_contents(&pool, manifest);
    for (size_t i = 0; i < contents.count; i++) {
        Dt__File *file = message_copy(&pool, contents.files[i]);
        file->origin = file->path;
        file->path = vault_content_path(&pool, vault, file);
        if (!holding_has(own, i))
            file_list_add(&pool, &getting.files, file);
    }
    file_list_sort(&getting.files);
    uint64_t bytes = file_list_bytes(&getting.files);
    if (vault_check_room(vault, bytes, bytes, err) < 0 ||
        vault_save_manifest(vault, manifest, err) < 0)
        return -1;
    return web_each(getting.files.count, CONNECTIONS, shelf->cancellation, get_content, &getting,
                    err);
}
