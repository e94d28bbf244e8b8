/* One file at a web address. */
#include "storage/internal.h"

#include <string.h>
#include <strings.h>
#include <time.h>

#include "common/text.h"
#include "common/units.h"

enum {
    MOST_HOPS = 5
};

static int decline(void *context, const struct web_reply *reply, const char *data, size_t size,
                   struct dt_err *err)
{
    (void)context, (void)data, (void)size, (void)err;
    return reply->status != 206 || size > 1;
}

int link_probe(struct web *web, const struct access *access, struct pool *pool, Dt__Object *object,
               struct dt_err *err)
{
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct web_request request = {
        .url = access->url, .bearer = access->bearer, .follows = true, .take = decline};
    strings_add(pool, &request.headers, "Range: bytes=0-0");
    if (web_call(web, &request, &reply, err) < 0)
        return -1;
    if (reply.status == 416) /* it has no first byte */
        return 0;
    if (!web_succeeded(&reply))
        return store_refusal(&reply, err);
    const char *total = strrchr(web_header(&reply, "Content-Range"), '/');
    const char *etag = web_header(&reply, "ETag");
    int64_t size = 0;
    struct tm modified = {0};
    object->has_no_size = reply.status == 206
                              ? !total || !parse_count(total + 1, &size)
                              : !parse_count(web_header(&reply, "Content-Length"), &size);
    object->has_no_ranges = reply.status != 206 || object->has_no_size;
    object->size = (uint64_t)size;
    object->etag = *etag == '"' ? etag_without_quotes(pool, etag) : "";
    if (strptime(web_header(&reply, "Last-Modified"), "%a, %d %b %Y %H:%M:%S", &modified))
        object->modified_s = timegm(&modified);
    return 0;
}

int link_resolve(struct web *web, const struct access *access, struct pool *pool,
                 const char **elsewhere, struct dt_err *err)
{
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct web_request request = {.url = access->url, .bearer = access->bearer, .take = decline};
    for (int hops = 0; hops < MOST_HOPS; hops++) {
        if (web_call(web, &request, &reply, err) < 0)
            return -1;
        const char *location = web_header(&reply, "Location");
        if (reply.status / 100 != 3 || !*location)
            return web_succeeded(&reply) ? 0 : store_refusal(&reply, err);
        request.url = url_resolve(pool, &reply.url, location);
        if (text_after(request.url, pool_printf(pool, "%s/", reply.url.origin)))
            continue;
        if (reply.url.is_secure && strncasecmp(request.url, "https:", strlen("https:")) != 0)
            return dt_fail(err, DT_EINVAL, NULL, "it redirects to an address that is not https");
        *elsewhere = request.url;
        return 0;
    }
    return dt_fail(err, DT_EINVAL, NULL, "it redirects more than %d times", MOST_HOPS);
}

static int locate(struct store *store, enum purpose purpose, enum holder holder,
                  const Dt__Object *object, struct pool *pool, struct access *access,
                  struct dt_err *err)
{
    (void)purpose, (void)object;
    struct url url;
    access->url = pool_printf(pool, "%s%s", store->ops->scheme, store->bucket);
    if (url_parse(pool, access->url, &url, err) < 0)
        return -1;
    if (holder == FOR_A_NODE && url.login)
        access->url = NULL;
    return 0;
}

static int list(struct store *store, const struct listing *listing, struct dt_err *err)
{
    struct pool *pool = listing->pool;
    struct access access = {0};
    struct url url;
    if (locate(store, TO_READ, FOR_OURSELVES, NULL, pool, &access, err) < 0 ||
        url_parse(pool, access.url, &url, err) < 0)
        return -1;
    const char *name = url_unescape(pool, strrchr(url.path, '/') + 1, false);
    if (!name || !*name)
        return dt_fail(err, DT_EUSAGE, NULL, "a web address must end in the name of a file");
    Dt__Object *object = listing_add(listing, name, err);
    const char *checksum = strstr(access.url, "#sha256=");
    if (!object)
        return -1;
    if (checksum)
        digest_from_hex(pool, DT__HASH_KIND__HASH_SHA256, strchr(checksum, '=') + 1, object);
    if (checksum && !object->hash_kind)
        return dt_fail(err, DT_EUSAGE, NULL, "#sha256= takes 64 hexadecimal digits");
    object->key = (char *)url_redact(pool, access.url);
    return link_probe(listing->web, &access, pool, object, err) < 0 ? -1 : 1;
}

const struct store_ops https_store = {"https://", list, .locate = locate};
const struct store_ops http_store = {"http://", list, .locate = locate};
