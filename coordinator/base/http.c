#include "coordinator/base/http.h"

#include <curl/curl.h>
#include <pthread.h>
#include <sodium.h>
#include <string.h>
#include <strings.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/ui/say.h"

#define REPLY_LIMIT (32 * MIB)
#define CONNECT_SECONDS 10L
#define REQUEST_SECONDS 45L
#define SLOWEST_UPLOAD (50 * KIB) /* a second */
#define FIRST_PAUSE_MS 300
#define LONGEST_PAUSE_MS SECONDS(8)

enum {
    TRIES = 6,
    TRIES_WHEN_THROTTLED = 12
};

static void start_curl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

static size_t collect(char *data, size_t size, size_t count, void *body)
{
    if (((struct buf *)body)->len + size * count > REPLY_LIMIT)
        return 0;
    buf_add(body, data, size * count);
    return size * count;
}

static size_t collect_header(char *data, size_t size, size_t count, void *context)
{
    struct http_reply *reply = context;
    strings_add(&reply->pool, &reply->headers,
                text_trim(pool_copy(&reply->pool, data, size * count)));
    return reply->pool.total > REPLY_LIMIT ? 0 : size * count;
}

/* On a reused connection that dies, libcurl sends a request again unasked, and that could rent a
 * second machine. So every request has a handle of its own. */
static CURLcode perform(CURL *curl, const struct http_request *request, struct http_reply *reply)
{
    AUTO(pool_free) struct pool pool = {0};
    struct curl_slist *headers = curl_slist_append(NULL, "Expect:");
    if (request->bearer)
        curl_slist_append(headers, pool_printf(&pool, "Authorization: Bearer %s", request->bearer));
    for (size_t i = 0; i < request->headers.count; i++)
        curl_slist_append(headers, request->headers.items[i]);
    if (request->body) {
        const char *type = request->content_type ? request->content_type : "application/json";
        size_t size = request->body_size ? request->body_size : strlen(request->body);
        curl_slist_append(headers, pool_printf(&pool, "Content-Type: %s", type));
        curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)size);
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body);
    }
    curl_easy_setopt(curl, CURLOPT_URL, request->url);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "dtrain/" DTRAIN_VERSION);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT,
                     REQUEST_SECONDS + (long)(request->body_size / SLOWEST_UPLOAD));
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, collect_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, reply);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply->body);
    CURLcode code = curl_easy_perform(curl);
    curl_slist_free_all(headers);

    curl_off_t retry_after = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply->status);
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
    reply->retry_after_ms = SECONDS(MIN(MAX(retry_after, 0), 60));
    reply->is_throttled = reply->status == 429;
    return code;
}

int http_send(const struct http_request *request, struct http_reply *reply, struct dt_err *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_curl);
    http_reply_free(reply);
    CURL *curl = curl_easy_init();
    CURLcode code = curl ? perform(curl, request, reply) : CURLE_FAILED_INIT;
    curl_easy_cleanup(curl);
    switch (code) {
    case CURLE_OK:
        return 0;
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_PEER_FAILED_VERIFICATION:
        return dt_fail(err, DT_EINVAL, NULL, "%s", curl_easy_strerror(code));
    case CURLE_WRITE_ERROR:
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "the reply is over the limit of 32 MiB");
    default:
        return dt_fail(err, code == CURLE_OPERATION_TIMEDOUT ? DT_ETIMEOUT : DT_EUNAVAILABLE, NULL,
                       "%s", curl_easy_strerror(code));
    }
}

/* With jitter, so that calls that were refused together do not come back together. */
bool http_back_off(const struct http_reply *reply, int tries_made, bool is_repeatable,
                   const struct dt_err *why)
{
    bool may_repeat = reply->is_throttled || (is_repeatable && dt_err_is_transient(why));
    if (!may_repeat || tries_made >= (reply->is_throttled ? TRIES_WHEN_THROTTLED : TRIES))
        return false;
    int64_t longest = MIN((int64_t)FIRST_PAUSE_MS << (tries_made - 1), LONGEST_PAUSE_MS);
    int64_t pause = longest / 2 + randombytes_uniform((uint32_t)longest / 2);
    pause = MAX(pause, reply->retry_after_ms);
    if (pause >= SECONDS(1))
        say("%s; trying again in %s", why->msg, format_duration(pause).text);
    clock_sleep(pause);
    return true;
}

const char *http_header(const struct http_reply *reply, const char *name)
{
    size_t length = strlen(name);
    for (size_t i = 0; i < reply->headers.count; i++) {
        const char *line = reply->headers.items[i];
        if (strncasecmp(line, name, length) == 0 && line[length] == ':')
            return line + length + 1 + strspn(line + length + 1, " \t");
    }
    return NULL;
}

void http_reply_free(struct http_reply *reply)
{
    buf_free(&reply->body);
    pool_free(&reply->pool);
    *reply = (struct http_reply){0};
}
