/* Signing and sending, and what AWS's many kinds of failure mean. */
#include "coordinator/providers/aws/aws.h"

#include <sodium.h>
#include <string.h>
#include <time.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/thread.h"
#include "common/web/url.h"
#include "coordinator/base/http.h"
#include "storage/digest.h"

#define GLOBAL_REGION "us-east-1"
#define RENEW_EARLY_S 120
#define REREAD_MS MINUTES(5) /* a supervisor outlives many a key in ~/.aws */
#define SIGN_IN "`aws configure` or `aws sso login`, or set AWS_PROFILE"

enum {
    PAGE_LIMIT = 1000
};

static const struct service {
    const char *name, *variable, *version, *target, *global_host;
} services[] = {
    [AWS_EC2] = {"ec2", "EC2", .version = "2016-11-15"},
    [AWS_IAM] = {"iam", "IAM", "2010-05-08", .global_host = "iam"},
    [AWS_STS] = {"sts", "STS", .version = "2011-06-15"},
    [AWS_SSM] = {"ssm", "SSM", .target = "AmazonSSM"},
    [AWS_PRICING] = {"pricing", "PRICING", NULL, "AWSPriceListService",
                     "api.pricing." GLOBAL_REGION},
    [AWS_S3] = {"s3", .variable = "S3"},
};

/* The first whose `part` is in AWS's code decides, as no capacity comes with status 500. */
static const struct meaning {
    const char *part;
    enum dt_code code;
    const char *hint;
} meanings[] = {
    {"Capacity", DT_ELIMIT, NULL},
    {"ServiceLinkedRole", DT_EDENIED,
     "as an administrator, `aws iam create-service-linked-role --aws-service-name "
     "spot.amazonaws.com`"},
    {"AuthFailure", DT_EDENIED, SIGN_IN},
    {"Signature", DT_EDENIED, SIGN_IN},
    {"InvalidClientTokenId", DT_EDENIED, SIGN_IN},
    {"InvalidAccessKeyId", DT_EDENIED, SIGN_IN},
    {"UnrecognizedClient", DT_EDENIED, SIGN_IN},
    {"ExpiredToken", DT_EDENIED, SIGN_IN},
    {"RequestExpired", DT_EDENIED, "`aws sso login`, or set this computer's clock"},
    {"RequestTimeTooSkewed", DT_EDENIED, "set this computer's clock"},
    {"Unauthorized", DT_EDENIED, "ask for the permissions that docs/reference/aws.md lists"},
    {"AccessDenied", DT_EDENIED, "ask for the permissions that docs/reference/aws.md lists"},
    {"OptInRequired", DT_ESTATE, "enable the region, or accept the image's terms, in the console"},
    {"PendingVerification", DT_ESTATE, "again once AWS has verified the account"},
    {"NotFound", DT_ENOTFOUND, NULL},
    {"NoSuch", DT_ENOTFOUND, NULL},
    {"Duplicate", DT_EEXISTS, NULL},
    {"Already", DT_EEXISTS, NULL},
};

struct message {
    const char *method, *url, *query, *type, *body;
};

/* Kept for the whole process, as finding them may mean running the official CLI. */
int aws_own_credentials(struct pool *pool, struct aws_credentials *out, struct dt_err *err)
{
    static struct monitor lock = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
    static struct pool kept_pool;
    static struct aws_credentials kept;
    static int64_t reread_at;
    HOLD(&lock);
    if (!clock_left(reread_at) || (kept.expires_s && kept.expires_s - time(NULL) < RENEW_EARLY_S)) {
        struct aws_profile profile = {0};
        reread_at = 0;
        pool_free(&kept_pool);
        if (aws_profile_read(&kept_pool, &profile, err) < 0 ||
            aws_credentials_find(&kept_pool, &profile, &kept, err) < 0)
            return dt_fail(err, DT_EDENIED, SIGN_IN, "%s", err->msg);
        if (!*kept.key_id)
            return dt_fail(err, DT_EDENIED, SIGN_IN, "no AWS credentials were found");
        if (strpbrk(kept.key_id, "\r\n") || strpbrk(kept.token, "\r\n"))
            return dt_fail(err, DT_EDENIED, SIGN_IN, "the AWS credentials hold a line break");
        reread_at = clock_after(REREAD_MS);
    }
    *out = (struct aws_credentials){pool_string(pool, kept.key_id), pool_string(pool, kept.secret),
                                    pool_string(pool, kept.token), kept.expires_s};
    return 0;
}

static char *sha256_hex(struct pool *pool, const char *text)
{
    uint8_t hash[crypto_hash_sha256_BYTES];
    crypto_hash_sha256(hash, (const uint8_t *)text, strlen(text));
    return text_hex(pool, hash, sizeof hash);
}

static int sign(const struct aws_call *call, const struct message *message, struct pool *pool,
                struct strings *headers, struct dt_err *err)
{
    const struct service *service = &services[call->service];
    struct aws_credentials own;
    struct url url;
    if (aws_own_credentials(pool, &own, err) < 0)
        return -1;
    if (url_parse(pool, message->url, &url, err) < 0)
        return dt_wrap(err, "the endpoint for %s", service->variable);
    char moment[32];
    strftime(moment, sizeof moment, "%Y%m%dT%H%M%SZ",
             gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    const char *body = message->body ? message->body : "", *body_hash = sha256_hex(pool, body);

    /* In order of name. */
    if (call->service == AWS_S3 && *body) {
        struct digest md5 = digest_md5(body, strlen(body));
        strings_add(pool, headers,
                    pool_printf(pool, "content-md5:%s", text_base64(pool, md5.bytes, MD5_BYTES)));
    }
    strings_add(pool, headers, pool_printf(pool, "host:%s", url.authority));
    if (call->service == AWS_S3)
        strings_add(pool, headers, pool_printf(pool, "x-amz-content-sha256:%s", body_hash));
    strings_add(pool, headers, pool_printf(pool, "x-amz-date:%s", moment));
    if (*own.token)
        strings_add(pool, headers, pool_printf(pool, "x-amz-security-token:%s", own.token));
    if (service->target)
        strings_add(pool, headers,
                    pool_printf(pool, "x-amz-target:%s.%s", service->target, call->action));
    struct strings names = {0};
    for (size_t i = 0; i < headers->count; i++)
        strings_add(pool, &names,
                    pool_copy(pool, headers->items[i], strcspn(headers->items[i], ":")));
    const char *signed_names = strings_join(pool, &names, ";");
    const char *canonical =
        pool_printf(pool, "%s\n%s\n%s\n%s\n\n%s\n%s", message->method, url.path, message->query,
                    strings_join(pool, headers, "\n"), signed_names, body_hash);
    const char *scope =
        pool_printf(pool, "%.8s/%s/%s/aws4_request", moment,
                    service->global_host ? GLOBAL_REGION : call->region, service->name);
    const char *text = pool_printf(pool, "AWS4-HMAC-SHA256\n%s\n%s\n%s", moment, scope,
                                   sha256_hex(pool, canonical));
    strings_add(pool, headers,
                pool_printf(pool,
                            "Authorization: AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, "
                            "Signature=%s",
                            own.key_id, scope, signed_names,
                            aws_signature(pool, own.secret, scope, text)));
    return 0;
}

/* Each service wraps its error in other elements. */
static const struct xml *find_error(const struct xml *element)
{
    if (!element || *xml_text(element, "Code"))
        return element;
    const struct xml *found = NULL;
    for (const struct xml *child = element->first; child && !found; child = child->next)
        found = find_error(child);
    return found;
}

static int refuse(struct aws_call *call, struct web_reply *reply, struct dt_err *err)
{
    AUTO(json_free) cJSON *json = cJSON_Parse(buf_text(&reply->body));
    const struct xml *error = find_error(xml_parse(&reply->pool, &reply->body));
    const char *code = json_text(json, "__type", xml_text(error, "Code"));
    const char *words =
        json_text(json, "message", json_text(json, "Message", xml_text(error, "Message")));
    call->refusal = code =
        pool_string(call->pool, strchr(code, '#') ? strchr(code, '#') + 1 : code);
    reply->is_throttled |= text_after(code, "Throttling") || text_equal(code, "SlowDown") ||
                           text_equal(code, "RequestLimitExceeded");
    bool may_pass = reply->is_throttled || reply->status >= 500 || reply->status == 408;
    struct meaning meaning = {.code = may_pass ? DT_EUNAVAILABLE : DT_EFAILED};
    for (size_t i = 0; i < COUNT_OF(meanings) && !meaning.part; i++)
        meaning = strstr(code, meanings[i].part) ? meanings[i] : meaning;
    if (!*code)
        return dt_fail(err, meaning.code, may_pass ? NULL : "see where AWS_ENDPOINT_URL leads",
                       "AWS answered %s with status %d", call->action, reply->status);
    return dt_fail(err, meaning.code, meaning.hint, "AWS refused %s (%s): %.400s", call->action,
                   code, words);
}

static int exchange(struct aws_call *call, const struct message *message, struct web_reply *reply,
                    struct dt_err *err)
{
    for (int tries = 1;; tries++) {
        AUTO(pool_free) struct pool pool = {0};
        struct web_request request = {
            .method = message->method,
            .url = pool_printf(&pool, "%s%s%s", message->url, *message->query ? "?" : "",
                               message->query),
        };
        web_set_body(&request, message->type, message->body);
        call->refusal = "";
        if (sign(call, message, &pool, &request.headers, err) < 0)
            return -1;
        if (http_send(&request, reply, err) < 0)
            dt_err_prefix(err, "no answer from %s", url_redact(&pool, message->url));
        else if (reply->status / 100 == 2)
            return 0;
        else
            refuse(call, reply, err);
        call->was_unclear |= dt_err_is_transient(err) && !reply->is_throttled;
        if (!http_back_off(reply, tries, true, err))
            return -1;
    }
}

/* Ends with '/'. */
static const char *endpoint_of(struct aws_call *call, struct dt_err *err)
{
    const struct service *service = &services[call->service];
    struct pool *pool = call->pool;
    AUTO(pool_free) struct pool secrets = {0};
    struct aws_profile profile = {0};
    call->refusal = "";
    if (aws_profile_read(&secrets, &profile, err) < 0)
        return NULL;
    const char *own = aws_endpoint(&secrets, &profile, service->variable);
    if (own)
        return pool_printf(pool, "%s%s", own, text_ends_with(own, "/") ? "" : "/");
    return service->global_host
               ? pool_printf(pool, "https://%s.amazonaws.com/", service->global_host)
               : pool_printf(pool, "https://%s.%s.amazonaws.com/", service->name, call->region);
}

void aws_set(struct aws_call *call, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    strings_add(call->pool, &call->fields, pool_vprintf(call->pool, format, args));
    va_end(args);
}

static void *unreadable(struct aws_call *call, struct dt_err *err)
{
    dt_err_set(err, DT_EUNAVAILABLE, "see where AWS_ENDPOINT_URL leads",
               "the reply to %s is not as AWS gives it", call->action);
    return NULL;
}

static char *form_escape(struct pool *pool, const char *text)
{
    char *escaped = url_escape(pool, text, " ");
    for (char *at = escaped; (at = strchr(at, ' '));)
        *at = '+';
    return escaped;
}

static const struct xml *query_page(struct aws_call *call, const char *token, struct dt_err *err)
{
    struct pool *pool = call->pool;
    AUTO(buf_free) struct buf form = {0};
    buf_printf(&form, "Action=%s&Version=%s", call->action, services[call->service].version);
    for (size_t i = 0; i < call->fields.count; i++) {
        const char *field = call->fields.items[i];
        int name_length = (int)strcspn(field, "=") + 1;
        buf_printf(&form, "&%.*s%s", name_length, field, form_escape(pool, field + name_length));
    }
    if (*token)
        buf_printf(&form, "&NextToken=%s", form_escape(pool, token));
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct message message = {"POST", endpoint_of(call, err), "",
                              "application/x-www-form-urlencoded; charset=utf-8", buf_text(&form)};
    if (!message.url || exchange(call, &message, &reply, err) < 0)
        return NULL;
    const struct xml *root = xml_parse(pool, &reply.body);
    if (!root || !text_after(root->name, call->action))
        return unreadable(call, err);
    const struct xml *result = xml_find(root, pool_printf(pool, "%sResult", call->action));
    return result ? result : root;
}

const struct xml *aws_query(struct aws_call *call, struct dt_err *err)
{
    return query_page(call, "", err);
}

/* With filters, a page may be empty and yet not be the last. */
int aws_query_all(struct aws_call *call, const char *list, struct xml_list *out, struct dt_err *err)
{
    const char *token = "";
    for (int pages = 0; pages < PAGE_LIMIT; pages++) {
        const struct xml *page = query_page(call, token, err);
        if (!page)
            return -1;
        XML_EACH (item, page, list)
            POOL_APPEND(call->pool, out->items, out->count, item);
        if (!*(token = xml_text(page, "nextToken")))
            return 0;
    }
    return dt_fail(err, DT_EPROTO, NULL, "%s has not ended after %d pages", call->action,
                   PAGE_LIMIT);
}

cJSON *aws_json(struct aws_call *call, const cJSON *body, struct dt_err *err)
{
    char *printed = cJSON_PrintUnformatted(body);
    struct message message = {"POST", endpoint_of(call, err), "", "application/x-amz-json-1.1",
                              pool_string(call->pool, printed ? printed : "")};
    cJSON_free(printed);
    AUTO(web_reply_free) struct web_reply reply = {0};
    if (!message.url || exchange(call, &message, &reply, err) < 0)
        return NULL;
    cJSON *json = cJSON_Parse(buf_text(&reply.body));
    return json ? json : unreadable(call, err);
}

const struct xml *aws_bucket_call(struct aws_call *call, const char *method, const char *bucket,
                                  const char *query, const char *body, struct dt_err *err)
{
    const char *endpoint = endpoint_of(call, err);
    if (!endpoint)
        return NULL;
    struct message message = {method, pool_printf(call->pool, "%s%s", endpoint, bucket), query,
                              "application/xml", body};
    AUTO(web_reply_free) struct web_reply reply = {0};
    if (exchange(call, &message, &reply, err) < 0)
        return NULL;
    call->text = pool_string(call->pool, buf_text(&reply.body));
    static const struct xml nothing = {"", .text = ""};
    const struct xml *root = reply.body.len ? xml_parse(call->pool, &reply.body) : &nothing;
    return root ? root : unreadable(call, err);
}
