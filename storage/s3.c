/* S3, and all that speak its protocol. Every request is a signed URL. */
#include "storage/s3.h"

#include <string.h>
#include <time.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "storage/aws.h"
#include "storage/presign.h"
#include "storage/xml.h"

#define LEAST_PART_BYTES (8 * MIB) /* as the official tools have it, so their ETags match ours */
#define RENEW_EARLY_S 600
#define RENEW_PAUSE_MS MINUTES(1)

enum {
    MOST_PARTS = 10000,
    MOST_MOVES = 2
};

struct s3 {
    struct aws_profile profile;
    struct aws_credentials credentials;
    const char *region, *endpoint;
    bool has_asked_region; /* the bucket has had its chance to name another */
    int64_t renew_at;
};

/* A copy, with fresh credentials. Its texts last as long as the store. */
static int settings_of(struct store *store, struct s3 *copy, struct dt_err *err)
{
    HOLD(&store->lock);
    struct pool *pool = &store->pool;
    struct s3 *s3 = store->state ? store->state : POOL_NEW(pool, struct s3, 1);
    if (!store->state) {
        if (aws_profile_read(pool, &s3->profile, err) < 0)
            return -1;
        s3->region = aws_region(&s3->profile);
        s3->endpoint = aws_endpoint(pool, &s3->profile, "S3");
    }
    int64_t expires_s = s3->credentials.expires_s;
    if (!store->state ||
        (expires_s && expires_s - time(NULL) < RENEW_EARLY_S && !clock_left(s3->renew_at))) {
        struct aws_credentials fresh;
        if (aws_credentials_find(pool, &s3->profile, &fresh, err) < 0)
            return -1;
        if (*fresh.key_id || !store->state)
            s3->credentials = fresh;
        s3->renew_at = clock_after(RENEW_PAUSE_MS);
    }
    store->state = s3;
    *copy = *s3;
    return 0;
}

/* As botocore decides it. A certificate for *.HOST covers no name that has a dot. */
static bool is_bucket_in_host(const char *bucket, const struct s3 *s3, const struct url *endpoint)
{
    const char *style = aws_setting(&s3->profile, "s3.addressing_style");
    bool is_wanted =
        style && !text_equal(style, "auto") ? text_equal(style, "virtual") : !s3->endpoint;
    bool is_numeric =
        !endpoint->host[strspn(endpoint->host, "0123456789.")] || strchr(endpoint->host, ':');
    return is_wanted && !is_numeric &&
           !bucket[strspn(bucket, "abcdefghijklmnopqrstuvwxyz0123456789-")];
}

static char *plain_url(struct pool *pool, const struct store *store, const struct s3 *s3,
                       const char *key, struct dt_err *err)
{
    struct url endpoint;
    if (url_parse(pool,
                  s3->endpoint ? s3->endpoint
                               : pool_printf(pool, "https://%s", aws_host(pool, "s3", s3->region)),
                  &endpoint, err) < 0)
        return NULL;
    const char *path = url_escape(pool, key, "/");
    const char *base =
        pool_copy(pool, endpoint.path, strlen(endpoint.path) - text_ends_with(endpoint.path, "/"));
    if (is_bucket_in_host(store->bucket, s3, &endpoint))
        return pool_printf(pool, "%s://%s.%s%s/%s", endpoint.is_secure ? "https" : "http",
                           store->bucket, endpoint.authority, base, path);
    return pool_printf(pool, "%s%s/%s%s%s", endpoint.origin, base, store->bucket, *key ? "/" : "",
                       path);
}

/* Amazon refuses a Content-MD5 or an x-amz- header that is not signed, so all are. */
static int sign(const struct store *store, const struct s3 *s3, const struct s3_call *what,
                struct pool *pool, struct access *access, struct dt_err *err)
{
    const struct aws_credentials *own = &s3->credentials;
    struct strings query = what->query;
    access->method = what->request.method;
    if (!(access->url = plain_url(pool, store, s3, what->key, err)))
        return dt_wrap(err, "the S3 endpoint");
    if (!*own->key_id) {
        if (query.count)
            access->url = pool_printf(pool, "%s?%s", access->url, strings_join(pool, &query, "&"));
        return 0;
    }
    struct presigning request = {access->method ? access->method : "GET",
                                 access->url,
                                 .brand = "Amz",
                                 "AWS4-HMAC-SHA256",
                                 own->key_id,
                                 pool_printf(pool, "%s/s3/aws4_request", s3->region),
                                 what->request.headers};
    strings_add_all(pool, &request.query, query.items, query.count);
    if (*own->token)
        strings_add(pool, &request.query,
                    pool_printf(pool, "X-Amz-Security-Token=%s", url_escape(pool, own->token, "")));
    struct presigned presigned;
    if (presign(pool, request, &presigned, err) < 0)
        return dt_wrap(err, "the S3 endpoint");
    const char *scope = pool_printf(pool, "%s/%s", presigned.date, request.scope);
    access->url = pool_printf(pool, "%s%s", presigned.url,
                              aws_signature(pool, own->secret, scope, presigned.text));
    int64_t lasts_s = LONGEST_SIGNED_S - BACKDATED_S;
    if (own->expires_s || *own->token)
        lasts_s = own->expires_s ? MIN(MAX(own->expires_s - time(NULL), 1), lasts_s) : 0;
    access->lasts_ms = SECONDS(lasts_s);
    return 0;
}

/* Returns whether the bucket is in another region than the request was signed for. */
static bool learn_region(struct store *store, const char *signed_for, const struct web_reply *reply)
{
    HOLD(&store->lock);
    struct s3 *s3 = store->state;
    const char *region = web_header(reply, "x-amz-bucket-region");
    if (!*region && reply->status == 400)
        region = xml_text(xml_parse(&store->pool, &reply->body), "Region");
    if (!text_is_name(region, 32) || strchr(region, '.') || text_equal(region, signed_for))
        return false;
    s3->region = pool_string(&store->pool, region);
    return true;
}

static void note_region_asked(struct store *store)
{
    HOLD(&store->lock);
    ((struct s3 *)store->state)->has_asked_region = true;
}

/* Even a 200 may carry an error. */
int s3_call(struct store *store, struct s3_call what, struct web_reply *reply, struct dt_err *err)
{
    for (int failures = 1, moves = 0;; failures++) {
        AUTO(pool_free) struct pool pool = {0};
        struct s3 s3;
        struct access access = {0};
        if (settings_of(store, &s3, err) < 0 || sign(store, &s3, &what, &pool, &access, err) < 0)
            return -1;
        what.request.url = access.url;
        if (web_send(what.web, &what.request, reply, err) == 0) {
            const struct xml *xml = what.request.text ? xml_parse(&pool, &reply->body) : NULL;
            bool is_done = web_succeeded(reply) && (!xml || !text_equal(xml->name, "Error"));
            if (!is_done && moves < MOST_MOVES && learn_region(store, s3.region, reply)) {
                moves++;
                continue;
            }
            if (is_done || (store_refusal(reply, err) < 0 && !dt_err_is_transient(err)))
                note_region_asked(store);
            if (is_done)
                return 0;
            if (err->code == DT_EDENIED && !*s3.credentials.key_id)
                dt_err_hint(err,
                            "`aws configure`, or AWS_ACCESS_KEY_ID: no credentials were found");
        }
        if (!web_back_off(what.web, failures, err))
            return -1;
    }
}

/* A URL is good for one region, and whoever is given it cannot sign another. A refusal names the
 * bucket's region too, so this needs no right to list. */
static int ask_region(struct store *store, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_close) struct web web = {.cancellation = store->cancellation};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct s3_call what = {&web, .key = ""};
    struct dt_err failure;
    STRINGS_ADD(&pool, &what.query, "list-type=2", "max-keys=1",
                pool_printf(&pool, "prefix=%s", url_escape(&pool, store->prefix, "")));
    if (s3_call(store, what, &reply, &failure) == 0 ||
        (reply.status && !dt_err_is_transient(&failure)))
        return 0;
    *err = failure;
    return -1;
}

static int locate(struct store *store, enum purpose purpose, enum holder holder,
                  const Dt__Object *object, struct pool *pool, struct access *access,
                  struct dt_err *err)
{
    (void)holder;
    struct s3 s3;
    if (settings_of(store, &s3, err) < 0 ||
        (!s3.has_asked_region && (ask_region(store, err) < 0 || settings_of(store, &s3, err) < 0)))
        return -1;
    struct s3_call what = {.key = object->key,
                           .request.method = purpose == TO_WRITE ? "PUT" : NULL};
    return sign(store, &s3, &what, pool, access, err);
}

const char *s3_key_at(struct pool *pool, const struct xml *page, const struct xml *entry,
                      const char *name)
{
    bool is_escaped = text_equal(xml_text(page, "EncodingType"), "url");
    return is_escaped ? url_unescape(pool, xml_text(entry, name), true) : xml_text(entry, name);
}

static int add_contents(const struct listing *listing, const struct xml *page, struct dt_err *err)
{
    struct pool *pool = listing->pool;
    for (const struct xml *entry = page->first; entry; entry = entry->next) {
        if (!text_equal(entry->name, "Contents"))
            continue;
        const char *key = s3_key_at(pool, page, entry, "Key");
        int64_t size;
        if (!key || !parse_count(xml_text(entry, "Size"), &size))
            return dt_fail(err, DT_EPROTO, NULL, "the listing has a malformed entry");
        Dt__Object *object = listing_add(listing, key, err);
        if (!object)
            return -1;
        object->size = (uint64_t)size;
        object->etag = etag_without_quotes(pool, xml_text(entry, "ETag"));
        object->modified_s = time_from_iso(xml_text(entry, "LastModified"));
        digest_from_hex(pool, DT__HASH_KIND__HASH_MD5, object->etag, object);
    }
    return 0;
}

static int list(struct store *store, const struct listing *listing, struct dt_err *err)
{
    AUTO(web_reply_free) struct web_reply reply = {0};
    for (const char *token = "";;) {
        AUTO(pool_free) struct pool pool = {0};
        struct s3_call what = {listing->web, .key = ""};
        STRINGS_ADD(&pool, &what.query, "list-type=2", "encoding-type=url",
                    pool_printf(&pool, "prefix=%s", url_escape(&pool, listing->prefix, "")));
        if (*token)
            strings_add(&pool, &what.query, pool_printf(&pool, "continuation-token=%s", token));
        if (s3_call(store, what, &reply, err) < 0)
            return -1;
        const struct xml *page = xml_parse(&pool, &reply.body);
        if (!page || !text_equal(page->name, "ListBucketResult"))
            return dt_fail(err, DT_EPROTO, NULL, "the endpoint does not answer as S3 does");
        if (add_contents(listing, page, err) < 0)
            return -1;
        if (listing->first_only || !text_equal(xml_text(page, "IsTruncated"), "true"))
            return 0;
        const char *next = url_escape(listing->pool, xml_text(page, "NextContinuationToken"), "");
        if (!*next || text_equal(next, token))
            return dt_fail(err, DT_EPROTO, NULL, "the listing breaks off");
        token = next;
    }
}

static uint64_t part_bytes(uint64_t size)
{
    uint64_t bytes = LEAST_PART_BYTES;
    while (bytes * MOST_PARTS < size)
        bytes *= 2;
    return bytes;
}

static struct slice part_of(struct slice file, uint64_t offset)
{
    return (struct slice){file.fd, offset, MIN(part_bytes(file.size), file.size - offset)};
}

static bool has_same_parts(const Dt__Object *object, struct slice file)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf digests = {0};
    struct digest digest;
    for (uint64_t at = 0; at < file.size; at += part_bytes(file.size)) {
        if (digest_slice(DT__HASH_KIND__HASH_MD5, part_of(file, at), (struct transfer_meter){0},
                         &digest, &(struct dt_err){0}) < 0)
            return false;
        buf_add(&digests, digest.bytes, MD5_BYTES);
    }
    digest = digest_md5(digests.data, digests.len);
    return text_equal(object->etag,
                      pool_printf(&pool, "%s-%zu", text_hex(&pool, digest.bytes, MD5_BYTES),
                                  digests.len / MD5_BYTES));
}

static int put(struct store *store, const struct upload *upload, struct strings query,
               struct slice part, struct web_reply *reply, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct digest md5 = upload->md5;
    if (query.count &&
        digest_slice(DT__HASH_KIND__HASH_MD5, part, (struct transfer_meter){0}, &md5, err) < 0)
        return -1;
    struct s3_call what = {upload->web,
                           upload->key,
                           query,
                           {"PUT", .size = part.size, .give = slice_read, .context = &part}};
    strings_add(&pool, &what.request.headers,
                pool_printf(&pool, "Content-MD5: %s", text_base64(&pool, md5.bytes, MD5_BYTES)));
    if (s3_call(store, what, reply, err) < 0)
        return -1;
    meter_add(upload->meter, part.size);
    return 0;
}

static int put_parts(struct store *store, const struct upload *upload, struct s3_call session,
                     struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    AUTO(buf_free) struct buf receipt = {0};
    buf_add_text(&receipt, "<CompleteMultipartUpload>");
    for (uint64_t at = 0, number = 1; at < upload->file.size;
         at += part_bytes(upload->file.size), number++) {
        struct strings query = {0};
        STRINGS_ADD(&pool, &query, session.query.items[0],
                    pool_printf(&pool, "partNumber=%u", (unsigned)number));
        if (put(store, upload, query, part_of(upload->file, at), &reply, err) < 0)
            return -1;
        buf_printf(&receipt, "<Part><PartNumber>%u</PartNumber><ETag>\"%s\"</ETag></Part>",
                   (unsigned)number, etag_without_quotes(&pool, web_header(&reply, "ETag")));
    }
    buf_add_text(&receipt, "</CompleteMultipartUpload>");
    session.request = (struct web_request){"POST", .size = receipt.len, .text = receipt.data};
    return s3_call(store, session, &reply, err);
}

static int upload_file(struct store *store, const struct upload *upload, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    if (upload->file.size <= LEAST_PART_BYTES)
        return put(store, upload, (struct strings){0}, upload->file, &reply, err);
    struct s3_call session = {upload->web, upload->key, .request = {.method = "POST"}};
    strings_add(&pool, &session.query, "uploads=");
    if (s3_call(store, session, &reply, err) < 0)
        return -1;
    session.query.items[0] =
        pool_printf(&pool, "uploadId=%s",
                    url_escape(&pool, xml_text(xml_parse(&pool, &reply.body), "UploadId"), ""));
    if (put_parts(store, upload, session, err) == 0)
        return 0;
    /* Abandoned parts are billed. */
    AUTO(web_close) struct web uncancelled = {.patience_ms = SECONDS(5)};
    session.web = &uncancelled;
    session.request.method = "DELETE";
    s3_call(store, session, &reply, &(struct dt_err){0});
    return -1;
}

const struct store_ops s3_store = {
    "s3://",        list,
    locate,         upload_file,
    has_same_parts, s3_list_old,
    s3_drop,        s3_expire_old,
    NULL,           "allow s3:GetObject, and kms:Decrypt if a KMS key encrypts it"};
