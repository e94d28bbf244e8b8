/* S3, and all that speak its protocol. Every request is a signed URL. */
#include "storage/internal.h"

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
    MOST_PARTS = 10000
};

struct s3 {
    struct aws_profile profile;
    struct aws_credentials credentials;
    const char *region, *endpoint;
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

static char *plain_url(struct pool *pool, const struct store *store, const struct s3 *s3,
                       const char *key)
{
    const char *path = url_escape(pool, key, "/"), *endpoint = s3->endpoint;
    const char *host = pool_printf(pool, "s3.%s.amazonaws.com%s", s3->region,
                                   text_after(s3->region, "cn-") ? ".cn" : "");
    if (!endpoint && !strchr(store->bucket, '.'))
        return pool_printf(pool, "https://%s.%s/%s", store->bucket, host, path);
    endpoint = endpoint ? endpoint : pool_printf(pool, "https://%s", host);
    return pool_printf(pool, "%.*s/%s%s%s", (int)(strlen(endpoint) - text_ends_with(endpoint, "/")),
                       endpoint, store->bucket, *key ? "/" : "", path);
}

static int sign(struct store *store, const char *key, struct strings query, struct pool *pool,
                struct access *access, struct dt_err *err)
{
    struct s3 s3;
    if (settings_of(store, &s3, err) < 0)
        return -1;
    const struct aws_credentials *own = &s3.credentials;
    access->url = plain_url(pool, store, &s3, key);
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
                                 pool_printf(pool, "%s/s3/aws4_request", s3.region)};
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

static int locate(struct store *store, enum purpose purpose, enum holder holder,
                  const Dt__Object *object, struct pool *pool, struct access *access,
                  struct dt_err *err)
{
    (void)holder;
    access->method = purpose == TO_WRITE ? "PUT" : NULL;
    return sign(store, object->key, (struct strings){0}, pool, access, err);
}

static bool learn_region(struct store *store, const struct web_reply *reply)
{
    HOLD(&store->lock);
    struct s3 *s3 = store->state;
    const char *region = web_header(reply, "x-amz-bucket-region");
    if (!text_is_name(region, 32) || strchr(region, '.') || text_equal(region, s3->region))
        return false;
    s3->region = pool_string(&store->pool, region);
    return true;
}

struct s3_call {
    struct web *web;
    const char *key;
    struct strings query;
    struct web_request request;
};

/* Even a 200 may carry an error. */
static int call(struct store *store, struct s3_call what, struct web_reply *reply,
                struct dt_err *err)
{
    for (int failures = 1;; failures++) {
        AUTO(pool_free) struct pool pool = {0};
        struct access access = {.method = what.request.method};
        if (sign(store, what.key, what.query, &pool, &access, err) < 0)
            return -1;
        what.request.url = access.url;
        if (web_send(what.web, &what.request, reply, err) == 0) {
            const struct xml *xml = what.request.text ? xml_parse(&pool, &reply->body) : NULL;
            if (web_succeeded(reply) && (!xml || !text_equal(xml->name, "Error")))
                return 0;
            store_refusal(reply, err);
            if (err->code == DT_EDENIED && !strstr(access.url, "X-Amz-Signature"))
                dt_err_hint(err,
                            "`aws configure`, or AWS_ACCESS_KEY_ID: no credentials were found");
            if (failures == 1 && learn_region(store, reply))
                continue;
        }
        if (!web_back_off(what.web, failures, err))
            return -1;
    }
}

static int add_contents(const struct listing *listing, const struct xml *page, struct dt_err *err)
{
    struct pool *pool = listing->pool;
    bool is_escaped = text_equal(xml_text(page, "EncodingType"), "url");
    for (const struct xml *entry = page->first; entry; entry = entry->next) {
        if (!text_equal(entry->name, "Contents"))
            continue;
        const char *key =
            is_escaped ? url_unescape(pool, xml_text(entry, "Key"), true) : xml_text(entry, "Key");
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
        if (call(store, what, &reply, err) < 0)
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
    if (call(store, what, reply, err) < 0)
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
    return call(store, session, &reply, err);
}

static int upload_file(struct store *store, const struct upload *upload, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    if (upload->file.size <= LEAST_PART_BYTES)
        return put(store, upload, (struct strings){0}, upload->file, &reply, err);
    struct s3_call session = {upload->web, upload->key, .request = {.method = "POST"}};
    strings_add(&pool, &session.query, "uploads=");
    if (call(store, session, &reply, err) < 0)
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
    call(store, session, &reply, &(struct dt_err){0});
    return -1;
}

const struct store_ops s3_store = {"s3://", list, locate, upload_file, has_same_parts};
