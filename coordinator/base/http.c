#include "coordinator/base/http.h"

#include <curl/curl.h>
#include <pthread.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "common/web/back_off.h"
#include "common/web/trust.h"
#include "coordinator/ui/say.h"

#define CONNECT_SECONDS 10L
#define REQUEST_SECONDS 45L
#define SLOWEST_UPLOAD (50 * KIB)         /* a second */
#define LONGEST_ASKED_PAUSE_MS MINUTES(1) /* machines may be billing meanwhile */

static void start_curl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

static void drop_curl(CURL **curl)
{
    curl_easy_cleanup(*curl);
}

static size_t collect(char *data, size_t size, size_t count, void *body)
{
    if (((struct buf *)body)->len + size * count > WEB_BODY_LIMIT)
        return 0;
    buf_add(body, data, size * count);
    return size * count;
}

static size_t collect_header(char *data, size_t size, size_t count, void *context)
{
    struct web_reply *reply = context;
    char *value = pool_copy(&reply->pool, data, size * count), *name = text_split(&value, ':');
    if (value)
        STRINGS_ADD(&reply->pool, &reply->headers, name, text_trim(value));
    return reply->pool.total > WEB_BODY_LIMIT ? 0 : size * count;
}

/* In place of libcurl's own, which are wherever the system that built it keeps them. */
static int set_authorities(CURL *curl, struct dt_err *err)
{
    const char *bundle = trust_bundle(err);
    if (!bundle)
        return -1;
    struct curl_blob blob = {(void *)bundle, strlen(bundle), CURL_BLOB_NOCOPY};
    curl_easy_setopt(curl, CURLOPT_CAINFO, NULL);
    curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
    curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, NULL);
    curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, NULL);
    curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO_BLOB, &blob);
    if (curl_easy_setopt(curl, CURLOPT_CAINFO_BLOB, &blob) != CURLE_OK)
        return dt_fail(err, DT_EFAILED, "libcurl 7.77 or later, built on OpenSSL",
                       "this libcurl cannot be told which authorities to trust");
    return 0;
}

static void set_request(CURL *curl, const struct web_request *request)
{
    if (request->text) {
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->text);
    }
    curl_easy_setopt(curl, CURLOPT_URL, request->url);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT,
                     REQUEST_SECONDS + (long)(request->size / SLOWEST_UPLOAD));
}

static CURLcode perform(CURL *curl, const struct strings *lines, struct web_reply *reply)
{
    struct curl_slist *headers = curl_slist_append(NULL, "Expect:");
    for (size_t i = 0; i < lines->count; i++)
        curl_slist_append(headers, lines->items[i]);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, collect_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, reply);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply->body);
    CURLcode code = curl_easy_perform(curl);
    curl_slist_free_all(headers);
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    reply->status = (int)status;
    web_note_throttling(reply);
    return code;
}

static int explain(CURLcode code, struct dt_err *err)
{
    switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
        return dt_fail(err, DT_EINVAL, NULL,
                       "its certificate is refused: it is out of date, for another host, or from "
                       "a private authority that SSL_CERT_FILE does not name");
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_SSL_CACERT_BADFILE:
        return dt_fail(err, DT_EINVAL, NULL, "%s", curl_easy_strerror(code));
    case CURLE_WRITE_ERROR:
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "the reply is over the limit of 32 MiB");
    default:
        return dt_fail(err, code == CURLE_OPERATION_TIMEDOUT ? DT_ETIMEOUT : DT_EUNAVAILABLE, NULL,
                       "%s", curl_easy_strerror(code));
    }
}

/* On a reused connection that dies, libcurl sends a request again unasked, and that could rent a
 * second machine. So every request has a handle of its own. */
int http_send(const struct web_request *request, struct web_reply *reply, struct dt_err *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_curl);
    AUTO(pool_free) struct pool pool = {0};
    AUTO(drop_curl) CURL *curl = curl_easy_init();
    struct strings headers = {0};
    if (web_prepare(request, reply, &pool, &headers, err) < 0)
        return -1;
    if (!curl)
        return explain(CURLE_FAILED_INIT, err);
    if (reply->url.is_secure && set_authorities(curl, err) < 0)
        return -1;
    set_request(curl, request);
    CURLcode code = perform(curl, &headers, reply);
    return code == CURLE_OK ? 0 : explain(code, err);
}

static _Thread_local int most_tries;

void http_limit_tries(int most)
{
    most_tries = most;
}

bool http_back_off(const struct web_reply *reply, int tries_made, bool is_repeatable,
                   const struct dt_err *why)
{
    struct setback setback = {tries_made, is_repeatable, reply->is_throttled,
                              MIN(reply->asked_pause_ms, LONGEST_ASKED_PAUSE_MS)};
    int64_t pause_ms;
    bool has_tried_enough = most_tries && tries_made >= most_tries && !reply->is_throttled;
    if (has_tried_enough || !back_off_plan(setback, why, &pause_ms))
        return false;
    if (pause_ms >= SECONDS(1))
        say("%s; trying again in %s", why->msg, format_duration(pause_ms).text);
    clock_sleep(pause_ms);
    return true;
}
