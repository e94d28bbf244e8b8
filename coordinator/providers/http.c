#include "coordinator/providers/http.h"

#include <curl/curl.h>
#include <pthread.h>

#include "common/clock.h"

#define REPLY_LIMIT (32 * MIB)
#define CONNECT_SECONDS 10L
#define REQUEST_SECONDS 45L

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

/* On a reused connection that dies, libcurl sends a request again unasked, and that could rent a
 * second machine. So every request has a handle of its own. */
static CURLcode perform(CURL *curl, const struct http_request *request, struct http_reply *reply)
{
    AUTO(pool_free) struct pool pool = {0};
    struct curl_slist *headers = curl_slist_append(NULL, "Expect:");
    if (request->bearer)
        curl_slist_append(headers, pool_printf(&pool, "Authorization: Bearer %s", request->bearer));
    if (request->body) {
        curl_slist_append(headers, "Content-Type: application/json");
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->body);
    }
    curl_easy_setopt(curl, CURLOPT_URL, request->url);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request->method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "dtrain/" DTRAIN_VERSION);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, REQUEST_SECONDS);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply->body);
    CURLcode code = curl_easy_perform(curl);
    curl_slist_free_all(headers);

    curl_off_t retry_after = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply->status);
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
    reply->retry_after_ms = SECONDS(MIN(MAX(retry_after, 0), 60));
    return code;
}

int http_send(const struct http_request *request, struct http_reply *reply, struct dt_err *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_curl);
    reply->body.len = 0;
    reply->status = reply->retry_after_ms = 0;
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

void http_reply_free(struct http_reply *reply)
{
    buf_free(&reply->body);
}

char *http_escape(struct pool *pool, const char *text)
{
    char *escaped = curl_easy_escape(NULL, text, 0),
         *copy = pool_string(pool, escaped ? escaped : "");
    curl_free(escaped);
    return copy;
}
