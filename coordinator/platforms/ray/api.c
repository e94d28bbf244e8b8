#include "coordinator/platforms/ray/ray.h"

#include <string.h>
#include <strings.h>

#include "common/env.h"
#include "common/text.h"
#include "common/web/client.h"
#include "coordinator/base/http.h"

#define DEFAULT_ADDRESS "http://127.0.0.1:8265"
#define ADDRESS_HINT                                                                               \
    "--address http://HOST:8265; `ray dashboard CLUSTER.yaml` brings it to localhost"
#define TOKEN_HINT "set RAY_AUTH_TOKEN, or RAY_AUTH_MODE=token to use ~/.ray/auth_token"
#define LONGEST_DOWNLOAD_S 86400

/* Some versions refuse a token that they have not asked for, so the file alone is no reason. */
static int find_token(struct platform *platform, struct dt_err *err)
{
    struct pool *pool = platform->kept_pool;
    AUTO(buf_free) struct buf text = {0};
    const char *mode = env_own("RAY_AUTH_MODE"), *path = env_own("RAY_AUTH_TOKEN_PATH");
    if (mode && strcasecmp(mode, "token") != 0)
        return 0;
    if (!path && mode && env_own("HOME"))
        path = path_join(pool, env_own("HOME"), ".ray/auth_token");
    if (env_own("RAY_AUTH_TOKEN"))
        buf_add_text(&text, env_own("RAY_AUTH_TOKEN"));
    else if (path && file_read_text(path, 4 * KIB, &text, err) < 0)
        return dt_wrap(err, "Ray's token");
    char *token = text_trim(pool_string(pool, buf_text(&text)));
    for (const char *at = token; *at; at++)
        if (*at <= ' ' || *at > '~')
            return dt_fail(err, DT_EDENIED, TOKEN_HINT,
                           "Ray's token has a space or an odd character in it");
    platform->state = *token ? token : NULL;
    return 0;
}

int ray_open(struct platform *platform, struct dt_err *err)
{
    struct pool *pool = platform->kept_pool;
    const char *address = platform->target.address, *usual = env_own("RAY_ADDRESS");
    if (!address)
        address = env_own("RAY_API_SERVER_ADDRESS");
    if (!address)
        address = usual && text_after(usual, "http") ? usual : DEFAULT_ADDRESS;
    char *tidy =
        text_trim(pool_printf(pool, "%s%s", strstr(address, "://") ? "" : "http://", address));
    while (text_ends_with(tidy, "/"))
        tidy[strlen(tidy) - 1] = '\0';
    struct url url;
    if (url_parse(pool, tidy, &url, err) < 0 || url.login || strpbrk(tidy, "?#"))
        return dt_fail(err, DT_EUSAGE, ADDRESS_HINT, "'%s' is not the address of Ray's dashboard",
                       url_redact(pool, address));
    platform->target.address = tidy;
    return find_token(platform, err);
}

/* Ray's errors are plain text, and often a traceback. */
static int judge(int status, struct buf *body, struct dt_err *err)
{
    const char *said = text_trim(buf_text(body)), *last_line = strrchr(said, '\n');
    if (status / 100 == 2)
        return 0;
    if (status == 401 || status == 403)
        return dt_fail(err, DT_EDENIED, TOKEN_HINT, "Ray %s: %.200s",
                       status == 401 ? "wants a token" : "refused the token", said);
    enum dt_code code = strstr(said, "already exists")                     ? DT_EEXISTS
                        : status == 404 || strstr(said, "is not found at") ? DT_ENOTFOUND
                        : status == 429 || status >= 500                   ? DT_EUNAVAILABLE
                                                                           : DT_EINVAL;
    return dt_fail(err, code, NULL, "Ray answered: %.300s (HTTP %d)",
                   last_line ? last_line + 1 : said, status);
}

int ray_call(struct platform *platform, const char *method, const char *path, struct ray_body body,
             cJSON **reply, struct dt_err *err)
{
    AUTO(web_reply_free) struct web_reply answer = {0};
    const char *address = platform->target.address;
    struct web_request request = {method, pool_printf(platform->pool, "%s%s", address, path),
                                  .bearer = platform->state};
    if (body.data) {
        request.text = body.data;
        request.size = body.size ? body.size : strlen(body.data);
        request.content_type = body.type ? body.type : JSON_TYPE;
    }
    for (int tries = 1;; tries++) {
        if (http_send(&request, &answer, err) < 0) {
            dt_err_prefix(err, "cannot reach Ray at %s", address);
            dt_err_hint(err, ADDRESS_HINT);
        } else if (judge(answer.status, &answer.body, err) == 0) {
            break;
        }
        if (!http_back_off(&answer, tries, true, err))
            return -1;
    }
    if (reply && !(*reply = cJSON_Parse(buf_text(&answer.body))))
        return dt_fail(err, DT_EPROTO, ADDRESS_HINT, "%s does not answer as Ray does", address);
    return 0;
}

struct download {
    struct ray_sink sink;
    uint64_t position;
};

static int take_piece(void *context, const struct web_reply *reply, const char *data, size_t size,
                      struct dt_err *err)
{
    (void)reply;
    struct download *download = context;
    struct ray_sink *sink = &download->sink;
    size_t old = (size_t)MIN(size, sink->skipped - MIN(download->position, sink->skipped));
    download->position += size;
    return old < size ? sink->take(sink->context, data + old, size - old, err) : 0;
}

int ray_read_file(struct platform *platform, const char *node_id, const char *name,
                  struct ray_sink sink, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    AUTO(web_close) struct web web = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    const char *url = pool_printf(
        pool, "%s/api/v0/logs/file?node_id=%s&filename=%s&lines=-1&format=text&timeout=%d",
        platform->target.address, url_escape(pool, node_id, ""), url_escape(pool, name, ""),
        LONGEST_DOWNLOAD_S);
    for (int tries = 1;; tries++) {
        struct download download = {sink, 0};
        struct web_request request = {.url = url, platform->state, .take = take_piece, &download};
        if (web_send(&web, &request, &reply, err) == 0 &&
            judge(reply.status, &reply.body, err) == 0)
            return 0;
        sink.skipped = MAX(sink.skipped, download.position);
        if (!http_back_off(&reply, tries, true, err))
            return -1;
    }
}
