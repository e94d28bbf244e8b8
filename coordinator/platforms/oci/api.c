/* Making calls. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/platforms/oci/oci.h"

#define URL_VARIABLE "DTRAIN_OCI_URL"

enum {
    CLOCK_LIMIT_S = 5 * 60
};

/* An OCID names its realm, as in ocid1.compartment.oc19..., and each realm has a domain. */
static const char *domain_of(struct pool *pool, const char *ocid)
{
    static const char *const domains[][2] = {{"1", "oraclecloud.com"},
                                             {"2", "oraclegovcloud.com"},
                                             {"3", "oraclegovcloud.com"},
                                             {"4", "oraclegovcloud.uk"},
                                             {"19", "oraclecloud.eu"}};
    static const char *const numbered[] = {"8",  "9",  "10", "14", "15", "20", "21", "23",
                                           "24", "26", "29", "35", "42", "51", "52"};
    const char *realm = strstr(ocid, ".oc");
    const char *number = realm ? pool_copy(pool, realm + 3, strcspn(realm + 3, ".")) : "";
    for (size_t i = 0; i < COUNT_OF(domains); i++)
        if (text_equal(number, domains[i][0]))
            return domains[i][1];
    for (size_t i = 0; i < COUNT_OF(numbered); i++)
        if (text_equal(number, numbered[i]))
            return pool_printf(pool, "oraclecloud%s.com", number);
    return domains[0][1];
}

char *oci_url(const struct platform *platform, const char *service, const char *format, ...)
{
    struct pool *pool = platform->pool;
    const char *origin = cloud_variable(pool, (const char *[]){URL_VARIABLE, NULL});
    if (!origin)
        origin = pool_printf(pool, "https://%s.%s.%s%s", service, platform->target.region,
                             text_equal(service, OCI_OBJECTS) ? "" : "oci.",
                             domain_of(pool, platform->target.compartment));
    va_list args;
    va_start(args, format);
    const char *path = pool_vprintf(pool, format, args);
    va_end(args);
    return path_join(pool, origin, path);
}

static int judge(const struct web_reply *reply, const cJSON *json, struct dt_err *err)
{
    if (reply->status / 100 == 2)
        return json ? 0 : dt_fail(err, DT_EUNAVAILABLE, NULL, "OCI's reply is not JSON");
    const char *name = json_text(json, "code", ""),
               *said = json_text(json, "message", "no reason given");
    int64_t their_time = cloud_reply_time(reply);
    if (reply->status == 401 && their_time && llabs(their_time - time(NULL)) > CLOCK_LIMIT_S)
        return dt_fail(err, DT_EDENIED, "set this machine's clock",
                       "OCI refused the signature, as our clock is over 5 minutes off");
    if (reply->status == 401)
        return dt_fail(
            err, DT_EDENIED,
            "check the user, fingerprint and key_file in OCI's config, or `oci session refresh`",
            "OCI refused the credentials: %.600s", said);
    if (reply->status == 404 || reply->status == 403)
        return dt_fail(err, reply->status == 404 ? DT_ENOTFOUND : DT_EDENIED,
                       "check the OCIDs and --region, and that a policy lets you manage "
                       "data-science-family and read log-content",
                       "OCI answered: %.600s (%.60s)", said, name);
    if (text_equal(name, "LimitExceeded") || text_equal(name, "QuotaExceeded"))
        return dt_fail(err, DT_ELIMIT,
                       "another --machine-type or --region, or ask for a higher service limit in "
                       "OCI's console",
                       "the tenancy's limit is too low: %.600s", said);
    /* Oracle's SDK too takes a wrong state to be a passing one. */
    bool may_pass =
        reply->status >= 500 || reply->status == 429 || text_equal(name, "IncorrectState");
    return dt_fail(err, may_pass ? DT_EUNAVAILABLE : DT_EINVAL, NULL,
                   "OCI answered: %.600s (HTTP %d)", said, reply->status);
}

static cJSON *send_once(const struct web_request *request, struct web_reply *reply,
                        struct dt_err *err)
{
    if (http_send(request, reply, err) < 0) {
        dt_err_prefix(err, "cannot reach OCI");
        dt_err_hint(err, "check the network, and %s",
                    env_own(URL_VARIABLE) ? URL_VARIABLE : "--region");
        reply->status = 0;
        return NULL;
    }
    cJSON *json = cJSON_Parse(reply->body.len ? buf_text(&reply->body) : "{}");
    if (judge(reply, json, err) < 0)
        json_free(&json);
    return json;
}

cJSON *oci_call(struct platform *platform, struct oci_call *call, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    const char *retry_token = pool_printf(&pool, "opc-retry-token: %s", text_random_hex(&pool, 16));
    const char *body = text_equal(call->method, "POST") ? "" : NULL; /* even that is signed */
    if (call->body)
        body = cloud_json_text(&pool, call->body);
    for (int tries = 1;; tries++) {
        struct web_request request = {call->method, .url = call->url};
        web_set_body(&request, JSON_TYPE, body);
        if (call->creates)
            strings_add(&pool, &request.headers, retry_token);
        if (oci_sign(platform, &pool, &request, err) < 0)
            return NULL;
        cJSON *json = send_once(&request, &reply, err);
        const char *page = web_header(&reply, "opc-next-page");
        call->next_page = *page ? pool_string(platform->pool, page) : NULL;
        call->may_have_acted |= reply.status / 100 != 4;
        call->answered_s = cloud_reply_time(&reply);
        if (json || (reply.status == 409 && !call->creates) ||
            !http_back_off(&reply, tries, true, err))
            return json;
    }
}
