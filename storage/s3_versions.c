/* What a bucket with versioning keeps of the objects that were overwritten. */
#include "storage/s3.h"

#include <string.h>

#include "common/text.h"

#define RULE                                                                                       \
    "<Rule><ID>%s</ID><Filter><Prefix>%s</Prefix></Filter><Status>Enabled</Status>"                \
    "<NoncurrentVersionExpiration><NoncurrentDays>1</NoncurrentDays></"                            \
    "NoncurrentVersionExpiration></Rule>"
#define RULES_START "<LifecycleConfiguration xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">"
#define RULES_END "</LifecycleConfiguration>"
#define SIZE_SETTING "x-amz-transition-default-minimum-object-size"

static int add_old_versions(const struct listing *listing, const struct xml *page,
                            struct dt_err *err)
{
    for (const struct xml *entry = page->first; entry; entry = entry->next) {
        const char *key = s3_key_at(listing->pool, page, entry, "Key");
        if (!text_equal(xml_text(entry, "IsLatest"), "false") || !key ||
            !text_after(key, listing->prefix))
            continue;
        Dt__Object *object = listing_add(listing, key, err);
        if (!object)
            return -1;
        object->revision = url_escape(listing->pool, xml_text(entry, "VersionId"), "");
    }
    return 0;
}

int s3_list_old(struct store *store, const struct listing *listing, struct dt_err *err)
{
    struct pool *pool = listing->pool;
    AUTO(web_reply_free) struct web_reply reply = {0};
    for (const char *key = "", *version = "";;) {
        struct s3_call what = {listing->web, .key = ""};
        STRINGS_ADD(pool, &what.query, "versions=", "encoding-type=url",
                    pool_printf(pool, "prefix=%s", url_escape(pool, listing->prefix, "")));
        if (*key)
            STRINGS_ADD(pool, &what.query,
                        pool_printf(pool, "key-marker=%s", url_escape(pool, key, "")),
                        pool_printf(pool, "version-id-marker=%s", url_escape(pool, version, "")));
        if (s3_call(store, what, &reply, err) < 0)
            return -1;
        const struct xml *page = xml_parse(pool, &reply.body);
        if (!page || !text_equal(page->name, "ListVersionsResult"))
            return dt_fail(err, DT_EPROTO, NULL, "the endpoint does not list versions as S3 does");
        if (add_old_versions(listing, page, err) < 0)
            return -1;
        if (!text_equal(xml_text(page, "IsTruncated"), "true"))
            return 0;
        const char *next_key = s3_key_at(pool, page, page, "NextKeyMarker"),
                   *next_version = xml_text(page, "NextVersionIdMarker");
        if (!next_key || !*next_key ||
            (text_equal(next_key, key) && text_equal(next_version, version)))
            return dt_fail(err, DT_EPROTO, NULL, "the listing breaks off");
        key = next_key;
        version = next_version;
    }
}

int s3_drop(struct store *store, struct web *web, const Dt__Object *object, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct s3_call what = {web, object->key, .request.method = "DELETE"};
    strings_add(&pool, &what.query, pool_printf(&pool, "versionId=%s", object->revision));
    return s3_call(store, what, &reply, err);
}

static char *escape_xml(struct pool *pool, const char *text)
{
    AUTO(buf_free) struct buf escaped = {0};
    for (; *text; text++) {
        if (strchr("&<>", *text))
            buf_printf(&escaped, "&#%d;", *text);
        else
            buf_add(&escaped, text, 1);
    }
    return pool_string(pool, buf_text(&escaped));
}

/* The rules are replaced as a whole, so the owner's go back as the very text that came. NULL if
 * there is nothing to change. */
static const char *edit_rules(struct pool *pool, const char *rules, const char *prefix,
                              bool expires)
{
    struct digest md5 = digest_md5(prefix, strlen(prefix));
    const char *id = pool_printf(pool, "dtrain-%s", text_hex(pool, md5.bytes, MD5_BYTES));
    const char *ours = strstr(rules, pool_printf(pool, "<ID>%s</ID>", id)),
               *end = strstr(rules, RULES_END);
    if (expires)
        return ours ? NULL
                    : pool_printf(pool, "%.*s" RULE "%s", (int)(end - rules), rules, id,
                                  escape_xml(pool, prefix), end);
    const char *start = NULL, *after = ours ? strstr(ours, "</Rule>") : NULL;
    for (const char *at = rules; after && (at = strstr(at, "<Rule>")) && at < ours; at++)
        start = at;
    return start
               ? pool_printf(pool, "%.*s%s", (int)(start - rules), rules, after + strlen("</Rule>"))
               : NULL;
}

int s3_expire_old(struct store *store, const char *prefix, bool expires, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_close) struct web web = {.cancellation = store->cancellation};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct s3_call what = {&web, .key = ""};
    strings_add(&pool, &what.query, "lifecycle=");
    bool has_rules = s3_call(store, what, &reply, err) == 0;
    const struct xml *answer = xml_parse(&pool, &reply.body);
    if (!has_rules && !text_equal(xml_text(answer, "Code"), "NoSuchLifecycleConfiguration"))
        return -1;
    const char *rules =
        has_rules && xml_find(answer, "Rule") ? buf_text(&reply.body) : RULES_START RULES_END;
    if (!answer || (has_rules && !text_equal(answer->name, "LifecycleConfiguration")) ||
        !strstr(rules, RULES_END))
        return dt_fail(err, DT_EPROTO, NULL, "the endpoint does not give its rules as S3 does");
    if (!(rules = edit_rules(&pool, rules, prefix, expires)))
        return 0;
    if (!strstr(rules, "</Rule>")) {
        what.request.method = "DELETE";
        return s3_call(store, what, &reply, err);
    }
    struct digest md5 = digest_md5(rules, strlen(rules));
    what.request = (struct web_request){"PUT", .size = strlen(rules), .text = rules};
    strings_add(&pool, &what.request.headers,
                pool_printf(&pool, "Content-MD5: %s", text_base64(&pool, md5.bytes, MD5_BYTES)));
    if (*web_header(&reply, SIZE_SETTING))
        strings_add(&pool, &what.request.headers,
                    pool_printf(&pool, SIZE_SETTING ": %s", web_header(&reply, SIZE_SETTING)));
    return s3_call(store, what, &reply, err);
}
