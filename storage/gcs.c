/* Google Cloud Storage, by its JSON API. Signed URLs are of its XML API. */
#include "storage/internal.h"

#include <inttypes.h>
#include <string.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "storage/google.h"
#include "storage/json.h"
#include "storage/presign.h"

#define STORAGE_URL "https://storage.googleapis.com"
#define CHUNK_BYTES (8 * MIB)

enum {
    MOST_SIGNED = 1000, /* each takes milliseconds, so beyond this a node gets a token */
    GO_ON = 308
};

struct gcs {
    struct google google;
    struct google_token narrow[2]; /* by purpose */
};

static struct gcs *state_of(struct store *store)
{
    if (!store->state) {
        store->state = POOL_NEW(&store->pool, struct gcs, 1);
        ((struct gcs *)store->state)->google.pool = &store->pool;
    }
    return store->state;
}

static const char *own_token(struct store *store, struct dt_err *err)
{
    HOLD(&store->lock);
    struct google *google = &state_of(store)->google;
    return google_get_token(google, err) < 0 ? NULL : google->token.text;
}

static char *upload_url(struct pool *pool, const struct store *store, const char *kind,
                        const char *key)
{
    return pool_printf(pool, "%s/upload/storage/v1/b/%s/o?uploadType=%s&name=%s",
                       google_endpoint(pool, STORAGE_URL), store->bucket, kind,
                       url_escape(pool, key, ""));
}

static int sign(const struct store *store, const struct google *google, const Dt__Object *object,
                struct pool *pool, struct access *access, struct dt_err *err)
{
    struct presigning request = {access->method ? access->method : "GET",
                                 pool_printf(pool, "%s/%s/%s", google_endpoint(pool, STORAGE_URL),
                                             store->bucket, url_escape(pool, object->key, "/")),
                                 .brand = "Goog",
                                 "GOOG4-RSA-SHA256",
                                 google->email,
                                 "auto/storage/goog4_request"};
    if (*object->revision)
        strings_add(pool, &request.query, pool_printf(pool, "generation=%s", object->revision));
    struct presigned presigned;
    uint8_t *signature;
    int size = presign(pool, request, &presigned, err) < 0
                   ? -1
                   : google_sign(google->private_key, presigned.text, pool, &signature, err);
    if (size < 0)
        return -1;
    access->url = pool_printf(pool, "%s%s", presigned.url, text_hex(pool, signature, (size_t)size));
    access->lasts_ms = SECONDS(LONGEST_SIGNED_S - BACKDATED_S);
    return 0;
}

static int authorize_node(struct store *store, enum purpose purpose, const Dt__Object *object,
                          struct pool *pool, struct access *access, struct dt_err *err)
{
    HOLD(&store->lock);
    struct gcs *gcs = state_of(store);
    if (google_read_file(&gcs->google, err) < 0)
        return -1;
    if (gcs->google.email && store->listed <= MOST_SIGNED) {
        access->method = purpose == TO_WRITE ? "PUT" : NULL;
        return sign(store, &gcs->google, object, pool, access, err);
    }
    /* Whoever may write needs one token for both. */
    struct google_token *token = &gcs->narrow[gcs->narrow[TO_WRITE].text ? TO_WRITE : purpose];
    const char *prefix =
        text_equal(object->key, store->prefix) ? store->prefix : store_key(pool, store, "");
    if (!google_token_is_fresh(token) &&
        google_narrow_token(&gcs->google,
                            token == &gcs->narrow[TO_WRITE] ? "storage.objectUser"
                                                            : "storage.objectViewer",
                            store->bucket, prefix, token, err) < 0)
        return -1;
    access->bearer = token->text;
    access->lasts_ms = token->text && *token->text ? token->expires_at - clock_ms() : 0;
    return 0;
}

static int locate(struct store *store, enum purpose purpose, enum holder holder,
                  const Dt__Object *object, struct pool *pool, struct access *access,
                  struct dt_err *err)
{
    access->method = purpose == TO_WRITE ? "POST" : NULL;
    access->url = purpose == TO_WRITE
                      ? upload_url(pool, store, "media", object->key)
                      : pool_printf(pool, "%s/download/storage/v1/b/%s/o/%s?alt=media%s%s",
                                    google_endpoint(pool, STORAGE_URL), store->bucket,
                                    url_escape(pool, object->key, ""),
                                    *object->revision ? "&generation=" : "", object->revision);
    if (holder == FOR_A_NODE)
        return authorize_node(store, purpose, object, pool, access, err);
    return (access->bearer = own_token(store, err)) ? 0 : -1;
}

static int call(struct store *store, struct web *web, struct web_request request,
                struct web_reply *reply, struct dt_err *err)
{
    if (!(request.bearer = own_token(store, err)) || web_call(web, &request, reply, err) < 0)
        return -1;
    if (web_succeeded(reply))
        return 0;
    store_refusal(reply, err);
    if (err->code == DT_EDENIED && !*request.bearer)
        dt_err_hint(err, "`gcloud auth application-default login`: no credentials were found");
    return -1;
}

static int add_item(const struct listing *listing, const json_t *item, struct dt_err *err)
{
    struct pool *pool = listing->pool;
    int64_t size;
    if (!parse_count(json_field(item, "size"), &size))
        return dt_fail(err, DT_EPROTO, NULL, "the listing has a malformed entry");
    Dt__Object *object = listing_add(listing, json_field(item, "name"), err);
    if (!object)
        return -1;
    object->size = (uint64_t)size;
    object->revision = url_escape(pool, json_field(item, "generation"), "");
    object->modified_s = time_from_iso(json_field(item, "updated"));
    object->is_gzipped = text_equal(json_field(item, "contentEncoding"), "gzip");
    digest_from_base64(pool, DT__HASH_KIND__HASH_CRC32C, json_field(item, "crc32c"), object);
    digest_from_base64(pool, DT__HASH_KIND__HASH_MD5, json_field(item, "md5Hash"), object);
    return 0;
}

static int list_versions(struct store *store, const struct listing *listing, bool wants_old,
                         struct dt_err *err)
{
    struct pool *pool = listing->pool;
    AUTO(web_reply_free) struct web_reply reply = {0};
    for (const char *token = "";;) {
        const char *url = pool_printf(
            pool, "%s/storage/v1/b/%s/o?prefix=%s%s%s%s", google_endpoint(pool, STORAGE_URL),
            store->bucket, url_escape(pool, listing->prefix, ""), wants_old ? "&versions=true" : "",
            *token ? "&pageToken=" : "", token);
        if (call(store, listing->web, (struct web_request){.url = url}, &reply, err) < 0)
            return -1;
        AUTO(json_release) json_t *page = json_from(&reply.body);
        const json_t *items = json_object_get(page, "items");
        const char *next = url_escape(pool, json_field(page, "nextPageToken"), "");
        if (!json_is_object(page) || (*next && text_equal(next, token)))
            return dt_fail(err, DT_EPROTO, NULL, "the listing breaks off");
        for (size_t i = 0; i < json_array_size(items); i++) {
            const json_t *item = json_array_get(items, i);
            bool is_old = *json_field(item, "timeDeleted");
            if (is_old == wants_old && add_item(listing, item, err) < 0)
                return -1;
        }
        if (listing->first_only || !*(token = next))
            return 0;
    }
}

static int list(struct store *store, const struct listing *listing, struct dt_err *err)
{
    return list_versions(store, listing, false, err);
}

static int list_old(struct store *store, const struct listing *listing, struct dt_err *err)
{
    return list_versions(store, listing, true, err);
}

static int drop(struct store *store, struct web *web, const Dt__Object *object, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    const char *url = pool_printf(&pool, "%s/storage/v1/b/%s/o/%s?generation=%s",
                                  google_endpoint(&pool, STORAGE_URL), store->bucket,
                                  url_escape(&pool, object->key, ""), object->revision);
    return call(store, web, (struct web_request){"DELETE", .url = url}, &reply, err);
}

static json_t *call_bucket(struct store *store, const char *query, struct web_request request,
                           struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_close) struct web web = {.cancellation = store->cancellation};
    AUTO(web_reply_free) struct web_reply reply = {0};
    request.url = pool_printf(&pool, "%s/storage/v1/b/%s%s", google_endpoint(&pool, STORAGE_URL),
                              store->bucket, query);
    if (call(store, &web, request, &reply, err) < 0)
        return NULL;
    json_t *bucket = json_from(&reply.body);
    if (!bucket)
        dt_err_set(err, DT_EPROTO, NULL, "the bucket's description is not JSON");
    return bucket;
}

static int expire_old(struct store *store, const char *prefix, bool expires, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_release) json_t *bucket = call_bucket(store, "", (struct web_request){0}, err);
    if (!bucket)
        return -1;
    AUTO(json_release)
    json_t *ours = json_pack("{s{ss} s{si s[s]}}", "action", "type", "Delete", "condition",
                             "daysSinceNoncurrentTime", 1, "matchesPrefix", prefix);
    AUTO(json_release) json_t *rules = json_array();
    json_t *present = json_object_get(json_object_get(bucket, "lifecycle"), "rule");
    for (size_t i = 0; i < json_array_size(present); i++)
        if (!json_equal(json_array_get(present, i), ours))
            json_array_append(rules, json_array_get(present, i));
    if (expires)
        json_array_append(rules, ours);
    if (json_array_size(rules) == json_array_size(present))
        return 0;
    const char *patch = json_take_text(&pool, json_pack("{s{sO}}", "lifecycle", "rule", rules));
    struct web_request request = {"PATCH", .size = strlen(patch), .text = patch};
    request.content_type = JSON_TYPE;
    const char *unchanged =
        pool_printf(&pool, "?ifMetagenerationMatch=%s",
                    url_escape(&pool, json_field(bucket, "metageneration"), ""));
    AUTO(json_release) json_t *changed = call_bucket(store, unchanged, request, err);
    return changed ? 0 : -1;
}

static int64_t soft_delete_s(struct store *store)
{
    AUTO(json_release)
    json_t *bucket = call_bucket(store, "", (struct web_request){0}, &(struct dt_err){0});
    int64_t seconds = 0;
    parse_count(json_field(json_object_get(bucket, "softDeletePolicy"), "retentionDurationSeconds"),
                &seconds);
    return bucket ? seconds : -1;
}

/* With no bytes, this asks how many the server has kept. */
static int send_chunk(const struct upload *upload, const char *session, uint64_t at, uint64_t size,
                      struct web_reply *reply, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct web_request request = {"PUT", session, .size = size, .give = slice_read,
                                  .context = &(struct slice){upload->file.fd, at, size}};
    const char *range = size ? pool_printf(&pool, "%" PRIu64 "-%" PRIu64, at, at + size - 1) : "*";
    strings_add(&pool, &request.headers,
                pool_printf(&pool, "Content-Range: bytes %s/%" PRIu64, range, upload->file.size));
    if (web_send(upload->web, &request, reply, err) < 0)
        return -1;
    return web_succeeded(reply) || reply->status == GO_ON ? 0 : store_refusal(reply, err);
}

static int send_chunks(const struct upload *upload, const char *session, struct web_reply *reply,
                       struct dt_err *err)
{
    uint64_t kept = 0, total = upload->file.size;
    bool is_known = true;
    for (int failures = 0;;) {
        uint64_t size = is_known ? MIN(CHUNK_BYTES, total - kept) : 0;
        bool was_known = is_known;
        if ((is_known = send_chunk(upload, session, kept, size, reply, err) == 0)) {
            const char *dash = strchr(web_header(reply, "Range"), '-');
            int64_t last = -1;
            if (dash && !parse_count(dash + 1, &last))
                return dt_fail(err, DT_EPROTO, NULL, "the server's count of bytes is malformed");
            uint64_t now = web_succeeded(reply) ? total : MIN((uint64_t)last + 1, total);
            meter_add(upload->meter, now > kept ? now - kept : 0);
            if (web_succeeded(reply))
                return 0;
            failures = now > kept ? 0 : failures;
            bool has_stalled = was_known && now <= kept;
            kept = now;
            if (!has_stalled)
                continue;
            dt_err_set(err, DT_EUNAVAILABLE, NULL, "the server keeps nothing of it");
        }
        if (!web_back_off(upload->web, ++failures, err))
            return -1;
    }
}

static int upload_file(struct store *store, const struct upload *upload, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    const char *md5 = text_base64(&pool, upload->md5.bytes, MD5_BYTES);
    struct slice file = upload->file;
    struct web_request request = {"POST", upload_url(&pool, store, "media", upload->key),
                                  .size = file.size, .give = slice_read, .context = &file};
    bool is_large = file.size > CHUNK_BYTES;
    if (is_large) {
        const char *metadata = pool_printf(&pool, "{\"md5Hash\":\"%s\"}", md5);
        request = (struct web_request){"POST", upload_url(&pool, store, "resumable", upload->key),
                                       .size = strlen(metadata), .text = metadata};
    }
    request.content_type = is_large ? JSON_TYPE : "application/octet-stream";
    if (call(store, upload->web, request, &reply, err) < 0 ||
        (is_large &&
         send_chunks(upload, url_resolve(&pool, &reply.url, web_header(&reply, "Location")), &reply,
                     err) < 0))
        return -1;
    meter_add(upload->meter, is_large ? 0 : file.size);
    AUTO(json_release) json_t *made = json_from(&reply.body);
    const char *theirs = json_field(made, "md5Hash");
    return !*theirs || text_equal(theirs, md5)
               ? 0
               : dt_fail(err, DT_EPROTO, NULL, "it arrived damaged");
}

const struct store_ops gcs_store = {"gs://",
                                    list,
                                    locate,
                                    upload_file,
                                    .list_old = list_old,
                                    drop,
                                    expire_old,
                                    soft_delete_s,
                                    "give the account roles/storage.objectViewer"};
