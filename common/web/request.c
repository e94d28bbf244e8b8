#include "common/web/request.h"

#include <ctype.h>
#include <llhttp.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/clock.h"
#include "common/text.h"

void web_set_body(struct web_request *request, const char *content_type, const char *text)
{
    request->text = text;
    request->size = text ? strlen(text) : 0;
    request->content_type = text ? content_type : NULL;
}

/* A request that is signed brings its own. */
static bool names_host(const struct web_request *request)
{
    for (size_t i = 0; i < request->headers.count; i++)
        if (strncasecmp(request->headers.items[i], "Host:", strlen("Host:")) == 0)
            return true;
    return false;
}

static void list_headers(const struct web_request *request, const struct url *url,
                         struct pool *pool, struct strings *headers)
{
    if (!names_host(request))
        strings_add(pool, headers, pool_printf(pool, "Host: %s", url->authority));
    strings_add(pool, headers, "User-Agent: dtrain/" DTRAIN_VERSION);
    strings_add_all(pool, headers, request->headers.items, request->headers.count);
    if (request->content_type)
        strings_add(pool, headers, pool_printf(pool, "Content-Type: %s", request->content_type));
    if (request->bearer && *request->bearer)
        strings_add(pool, headers, pool_printf(pool, "Authorization: Bearer %s", request->bearer));
    else if (url->login)
        strings_add(pool, headers,
                    pool_printf(pool, "Authorization: Basic %s",
                                text_base64(pool, url->login, strlen(url->login))));
}

int web_prepare(const struct web_request *request, struct web_reply *reply, struct pool *pool,
                struct strings *headers, struct dt_err *err)
{
    web_reply_free(reply);
    if (url_parse(&reply->pool, request->url, &reply->url, err) < 0)
        return -1;
    list_headers(request, &reply->url, pool, headers);
    for (size_t i = 0; i < headers->count; i++)
        if (strpbrk(headers->items[i], "\r\n"))
            return dt_fail(err, DT_EINVAL, NULL, "a token or header has a line break in it");
    return 0;
}

/* By `Retry-After: SECONDS`, or `RateLimit: "api";r=0;t=SECONDS`, which is rounded down. */
static int64_t asked_pause_ms(const struct web_reply *reply)
{
    const char *seconds = web_header(reply, "Retry-After");
    for (const char *field = strchr(web_header(reply, "RateLimit"), ';');
         reply->status == 429 && field && !*seconds; field = strchr(field + 1, ';')) {
        const char *value = text_after(field + 1 + strspn(field + 1, " "), "t=");
        seconds = value ? value : "";
    }
    size_t digits = strspn(seconds, "0123456789");
    bool is_asked = (reply->status == 429 || reply->status == 503) && digits && digits < 10;
    return is_asked ? SECONDS(strtol(seconds, NULL, 10) + (reply->status == 429)) : 0;
}

void web_note_throttling(struct web_reply *reply)
{
    reply->is_throttled = reply->status == 429;
    reply->asked_pause_ms = asked_pause_ms(reply);
}

const char *web_header(const struct web_reply *reply, const char *name)
{
    for (size_t i = 0; i + 1 < reply->headers.count; i += 2)
        if (strcasecmp(reply->headers.items[i], name) == 0)
            return reply->headers.items[i + 1];
    return "";
}

bool web_succeeded(const struct web_reply *reply)
{
    return reply->status / 100 == 2;
}

/* As "Not Found". llhttp_status_name() would abort at a status that it does not know. */
static const char *status_in_words(struct pool *pool, int status)
{
#define NAME_OF(number, name, text) [number] = #text,
    static const char *const names[] = {HTTP_STATUS_MAP(NAME_OF)};
    bool is_known = (size_t)status < COUNT_OF(names) && names[status];
    char *words = pool_string(pool, is_known ? names[status] : "UNKNOWN_STATUS");
    for (char *at = words + 1; *at; at++)
        *at = (char)(*at == '_' ? ' ' : at[-1] == ' ' ? *at : tolower(*at));
    return words;
}

int web_refusal(const struct web_reply *reply, const char *said, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    int status = reply->status;
    enum dt_code code = status == 401 || status == 403                    ? DT_EDENIED
                        : status == 404 || status == 410                  ? DT_ENOTFOUND
                        : status == 408 || status == 429 || status >= 500 ? DT_EUNAVAILABLE
                                                                          : DT_EFAILED;
    return dt_fail(err, code, NULL, "%.300s (HTTP %d)",
                   said && *said ? said : status_in_words(&pool, status), status);
}

void web_reply_free(struct web_reply *reply)
{
    pool_free(&reply->pool);
    buf_free(&reply->body);
    *reply = (struct web_reply){0};
}
