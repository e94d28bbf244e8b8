#include "common/web/webhook.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/web/client.h"

int webhook_check(const char *url, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (url_parse(&pool, url, &(struct url){0}, err) < 0)
        return dt_fail(err, DT_EUSAGE, "--notify https://hooks.slack.com/services/...",
                       "--notify takes an http:// or https:// address");
    return 0;
}

/* In Slack, <!channel> would call everyone. */
static char *escape_markup(struct pool *pool, const char *text)
{
    AUTO(buf_free) struct buf out = {0};
    for (const char *at = text_printable(pool, text); *at; at++) {
        if (strchr("&<>", *at))
            buf_add_text(&out, *at == '&' ? "&amp;" : *at == '<' ? "&lt;" : "&gt;");
        else
            buf_add(&out, at, 1);
    }
    return pool_string(pool, buf_text(&out));
}

static bool is_past(void *deadline)
{
    return !clock_left(*(int64_t *)deadline);
}

int webhook_post(const char *url, const char *job_id, const char *event, const char *text,
                 struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    int64_t deadline = clock_after(WEBHOOK_PATIENCE_MS);
    AUTO(web_close) struct web web = {{is_past, &deadline}, .patience_ms = WEBHOOK_PATIENCE_MS};
    AUTO(web_reply_free) struct web_reply reply = {0};
    const char *whole =
        strstr(text, job_id) ? text : pool_printf(&pool, "job %s: %s", job_id, text);
    json_t *json =
        json_pack("{ssssss}", "text", escape_markup(&pool, whole), "job", job_id, "event", event);
    char *printed = json_dumps(json, JSON_COMPACT);
    const char *body = pool_string(&pool, printed ? printed : "{}");
    free(printed);
    json_decref(json);
    struct web_request request = {"POST", .url = url};
    web_set_body(&request, JSON_TYPE, body);
    if (web_call(&web, &request, &reply, err) < 0)
        return dt_wrap(err, "the notification was not sent");
    return web_succeeded(&reply)
               ? 0
               : dt_fail(err, DT_EFAILED, NULL, "the notification was refused with HTTP %d",
                         reply.status);
}
