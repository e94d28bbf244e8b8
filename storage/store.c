#include "storage/internal.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "storage/download.h"
#include "storage/json.h"
#include "storage/keeper.h"
#include "storage/xml.h"

enum {
    DELETING_CONNECTIONS = 8
};

static const struct store_ops *const kinds[] = {&s3_store,    &gcs_store,  &hub_store,
                                                &https_store, &http_store, &keeper_store};

bool store_is_address(const char *text)
{
    return text_after(text + strcspn(text, ":/"), "://");
}

static int split_bucket(struct store *store, char *rest, struct dt_err *err)
{
    store->bucket = text_split(&rest, '/');
    store->prefix = rest ? rest : "";
    store->is_folder = !*store->prefix;
    for (size_t length = strlen(store->prefix); rest && length && rest[length - 1] == '/';) {
        rest[--length] = '\0';
        store->is_folder = true;
    }
    return text_is_name(store->bucket, 255)
               ? 0
               : dt_fail(err, DT_EUSAGE, NULL, "'%s' names no bucket", store->address);
}

struct store *store_open(const char *address, struct dt_err *err)
{
    struct store *store = xcalloc(1, sizeof *store);
    monitor_init(&store->lock);
    store->address = url_redact(&store->pool, address);
    dt_err_set(err, DT_EUSAGE, NULL, "'%s' is none of s3://, gs://, hf:// and https://",
               store->address);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!text_after(address, kinds[i]->scheme))
            continue;
        char *rest = pool_string(&store->pool, text_after(address, kinds[i]->scheme));
        store->ops = kinds[i];
        store->bucket = rest;
        store->prefix = "";
        if (!store->ops->upload || split_bucket(store, rest, err) == 0)
            return store;
    }
    store_close(&store);
    return NULL;
}

struct store *store_open_bucket(const char *address, struct dt_err *err)
{
    bool is_own_keeper = text_after(address, KEEPER_SCHEME) && env_own(KEEPER_KEY_VARIABLE);
    if (text_after(address, s3_store.scheme) || text_after(address, gcs_store.scheme) ||
        is_own_keeper)
        return store_open(address, err);
    AUTO(pool_free) struct pool pool = {0};
    dt_err_set(err, DT_EUSAGE, NULL, "'%s' is neither s3:// nor gs://", url_redact(&pool, address));
    return NULL;
}

void store_close(struct store **store)
{
    if (!*store)
        return;
    pool_free(&(*store)->pool);
    monitor_destroy(&(*store)->lock);
    free(*store);
    *store = NULL;
}

char *store_key(struct pool *pool, const struct store *store, const char *path)
{
    return pool_printf(pool, "%s%s%s", store->prefix, *store->prefix ? "/" : "", path);
}

Dt__Object *listing_add(const struct listing *listing, const char *key, struct dt_err *err)
{
    if (listing->set->n_objects == FILE_COUNT_LIMIT) {
        dt_err_set(err, DT_ELIMIT, "pack them into shards", "it has more than %d files",
                   FILE_COUNT_LIMIT);
        return NULL;
    }
    Dt__Object *object = NEW_MESSAGE(listing->pool, object);
    object->key = pool_string(listing->pool, key);
    const char *path = text_after(object->key, listing->prefix);
    object->path = (char *)(path ? path : object->key);
    POOL_APPEND(listing->pool, listing->set->objects, listing->set->n_objects, object);
    return object;
}

/* A public object can often be read where its bucket cannot be listed. */
static int probe_one(struct store *store, const struct listing *listing)
{
    struct dt_err ignored;
    struct access access;
    listing->set->n_objects = 0;
    Dt__Object *object = listing_add(listing, store->prefix, &ignored);
    if (!object ||
        store_locate(store, TO_READ, FOR_OURSELVES, object, listing->pool, &access, &ignored) < 0)
        return -1;
    return link_probe(listing->web, &access, listing->pool, object, &ignored);
}

int store_list(struct store *store, struct pool *pool, Dt__DataSet *set, struct dt_err *err)
{
    AUTO(web_close) struct web web = {.cancellation = store->cancellation};
    struct listing listing = {&web, pool, set, store_key(pool, store, ""), false};
    int result = store->ops->list(store, &listing, err);
    store->listed = set->n_objects;
    if (!store->ops->upload || store->is_folder || set->n_objects)
        return result;
    listing.prefix = store->prefix;
    listing.first_only = true;
    if (result == 0)
        result = store->ops->list(store, &listing, err);
    else if (err->code == DT_EDENIED)
        result = probe_one(store, &listing);
    set->n_objects =
        result == 0 && set->n_objects && text_equal(set->objects[0]->key, store->prefix);
    if (set->n_objects)
        set->objects[0]->path = (char *)path_base(set->objects[0]->key);
    return result < 0 ? -1 : (int)set->n_objects;
}

int store_locate(struct store *store, enum purpose purpose, enum holder holder,
                 const Dt__Object *object, struct pool *pool, struct access *access,
                 struct dt_err *err)
{
    *access = (struct access){0};
    return store->ops->locate(store, purpose, holder, object, pool, access, err);
}

int store_try_as_node(struct store *store, const Dt__Object *object, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_close) struct web web = {.cancellation = store->cancellation};
    struct access access;
    if (store_locate(store, TO_READ, FOR_A_NODE, object, &pool, &access, err) < 0 ||
        (!access.url &&
         store_locate(store, TO_READ, FOR_OURSELVES, object, &pool, &access, err) < 0))
        return -1;
    if (link_probe(&web, &access, &pool, NEW_MESSAGE(&pool, object), err) == 0)
        return 0;
    if (err->code == DT_EDENIED && !*err->hint && store->ops->reading_hint)
        dt_err_hint(err, "%s", store->ops->reading_hint);
    return -1;
}

static bool is_there_already(const struct store *store, const struct upload *upload,
                             const Dt__Object *present)
{
    struct digest digest = upload->md5;
    if (!present || present->size != upload->file.size)
        return false;
    if (!present->hash_kind)
        return store->ops->has_same_parts && store->ops->has_same_parts(present, upload->file);
    return (present->hash_kind == DT__HASH_KIND__HASH_MD5 ||
            digest_slice(present->hash_kind, upload->file, (struct transfer_meter){0}, &digest,
                         &(struct dt_err){0}) == 0) &&
           digest_matches(&digest, present->hash);
}

int store_upload(struct store *store, struct web *web, const char *key, struct slice file,
                 const Dt__Object *present, struct transfer_meter meter, struct dt_err *err)
{
    struct upload upload = {web, key, file, .meter = meter};
    if (digest_slice(DT__HASH_KIND__HASH_MD5, file, (struct transfer_meter){0}, &upload.md5, err) <
        0)
        return -1;
    return is_there_already(store, &upload, present) ? 1 : store->ops->upload(store, &upload, err);
}

struct dropping {
    struct store *store;
    const Dt__DataSet *old;
};

static int drop_one(void *context, struct web *web, size_t index, struct dt_err *err)
{
    const struct dropping *dropping = context;
    const Dt__Object *object = dropping->old->objects[index];
    if (!*object->revision) /* which would delete the current one */
        return dt_fail(err, DT_EPROTO, NULL, "the listing has a malformed entry");
    /* Another sweep may have come first. */
    return dropping->store->ops->drop(dropping->store, web, object, err) < 0 &&
                   err->code != DT_ENOTFOUND
               ? -1
               : 0;
}

int store_drop_old_versions(struct store *store, const char *folder, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_close) struct web web = {.cancellation = store->cancellation};
    Dt__DataSet old = DT__DATA_SET__INIT;
    struct listing listing = {&web, &pool, &old, store_key(&pool, store, folder), false};
    if (store->ops->list_old(store, &listing, err) < 0)
        return -1;
    return web_each(old.n_objects, DELETING_CONNECTIONS, store->cancellation, drop_one,
                    &(struct dropping){store, &old}, err) < 0
               ? -1
               : (int)old.n_objects;
}

int store_expire_old_versions(struct store *store, const char *folder, bool expires,
                              struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    return store->ops->expire_old(store, store_key(&pool, store, folder), expires, err);
}

int64_t store_soft_delete_s(struct store *store)
{
    return store->ops->soft_delete_s ? store->ops->soft_delete_s(store) : 0;
}

int store_refusal(const struct web_reply *reply, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_release) json_t *json = json_from(&reply->body);
    const struct xml *xml = xml_parse(&pool, &reply->body);
    const char *sayings[] = {json_field(json_object_get(json, "error"), "message"),
                             json_field(json, "error_description"),
                             json_field(json, "error"),
                             xml_text(xml, "Message"),
                             xml_text(xml, "Error/Message"),
                             xml_text(xml, "Code")};
    size_t first = 0;
    while (first + 1 < COUNT_OF(sayings) && !*sayings[first])
        first++;
    web_refusal(reply, sayings[first], err);
    if (err->code == DT_EFAILED && !web_succeeded(reply)) /* such as a 301 or a 400 */
        err->code = DT_EINVAL;
    if (text_equal(xml_text(xml, "Code"), "RequestTimeout") ||
        text_equal(xml_text(xml, "Code"), "InternalError"))
        err->code = DT_EUNAVAILABLE;
    return -1;
}

int64_t time_from_iso(const char *text)
{
    struct tm parts = {0};
    const char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    const char *zone = rest ? strpbrk(rest, "+-") : NULL;
    struct tm offset = {0};
    if (zone)
        strptime(zone + 1, "%H:%M", &offset);
    int64_t ahead_s =
        ((int64_t)offset.tm_hour * 60 + offset.tm_min) * (zone && *zone == '-' ? -60 : 60);
    return rest ? timegm(&parts) - ahead_s : 0;
}

char *etag_without_quotes(struct pool *pool, const char *etag)
{
    etag += *etag == '"';
    return pool_copy(pool, etag, strcspn(etag, "\""));
}
