#include "coordinator/web/server.h"

#include <arpa/inet.h>
#include <nng/nng.h>
#include <nng/supplemental/http/http.h>
#include <sodium.h>
#include <string.h>
#include <strings.h>

#include "common/net.h"
#include "common/text.h"
#include "common/units.h"
#include "common/web/url.h"
#include "coordinator/web/metrics.h"

#define TEXT "text/plain; charset=utf-8"
#define POLICY                                                                                     \
    "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors "     \
    "'none'"

enum {
    CHARTED_NODES = 16,
    LINES_AT_ONCE = 2000
};

extern const char page_index[], page_style[], page_app[], page_charts[], page_chart_library[];

static struct {
    struct live_view *view;
    struct server_settings settings;
    char cookie_name[32]; /* with the port, as cookies know nothing of ports */
} site;

struct exchange {
    struct pool pool;
    nng_http_req *request;
    nng_http_res *response;
    const char *path, *query;
};

static void answer(struct exchange *exchange, int status, const char *type, const char *body)
{
    nng_http_res_set_status(exchange->response, (uint16_t)status);
    nng_http_res_set_header(exchange->response, "Content-Type", type);
    nng_http_res_copy_data(exchange->response, body, strlen(body));
}

static void answer_json(struct exchange *exchange, cJSON *json)
{
    char *printed = cJSON_PrintUnformatted(json);
    answer(exchange, 200, "application/json", printed ? printed : "null");
    cJSON_free(printed);
    cJSON_Delete(json);
}

static const char *header(const struct exchange *exchange, const char *name)
{
    const char *value = nng_http_req_get_header(exchange->request, name);
    return value ? value : "";
}

/* Of NAME=VALUE pairs. "" if it is not there. */
static const char *find_value(struct pool *pool, const char *pairs, char separator,
                              const char *name)
{
    char *rest = pool_string(pool, pairs);
    for (char *value; (value = text_split(&rest, separator));)
        if (text_equal(text_trim(text_split(&value, '=')), name) && value)
            return value;
    return "";
}

static bool is_the_token(const char *given)
{
    const char *token = site.settings.token;
    return given && strlen(given) == strlen(token) &&
           sodium_memcmp(given, token, strlen(token)) == 0;
}

/* Another site's name that has been made to resolve to loopback must not read the page. */
static bool names_this_machine(struct exchange *exchange)
{
    struct url url;
    const char *host = header(exchange, "Host");
    struct in_addr v4;
    if (strpbrk(host, "/@?#") ||
        url_parse(&exchange->pool, pool_printf(&exchange->pool, "http://%s", host), &url,
                  &(struct dt_err){0}) < 0)
        return false;
    return !strcasecmp(url.host, "localhost") || text_equal(url.host, "::1") ||
           (inet_pton(AF_INET, url.host, &v4) == 1 && net_is_loopback(url.host));
}

/* Returns false after answering. A token in the address moves to a cookie, and out of the history.
 */
static bool admit(struct exchange *exchange)
{
    struct pool *pool = &exchange->pool;
    const char *token = site.settings.token;
    if (!token && !names_this_machine(exchange))
        answer(exchange, 403, TEXT, "This dashboard answers only to localhost.\n");
    if (!token)
        return names_this_machine(exchange);
    bool is_in_address = is_the_token(find_value(pool, exchange->query, '&', "token"));
    if (is_in_address && text_equal(exchange->path, "/")) {
        nng_http_res_set_header(
            exchange->response, "Set-Cookie",
            pool_printf(pool, "%s=%s; HttpOnly; SameSite=Lax; Path=/", site.cookie_name, token));
        nng_http_res_set_header(exchange->response, "Location", "./");
        answer(exchange, 303, TEXT, "\n");
        return false;
    }
    if (is_in_address || is_the_token(text_after(header(exchange, "Authorization"), "Bearer ")) ||
        is_the_token(find_value(pool, header(exchange, "Cookie"), ';', site.cookie_name)))
        return true;
    nng_http_res_set_header(exchange->response, "WWW-Authenticate", "Bearer");
    answer(exchange, 401, TEXT, "Open the address that `dtrain serve` printed, with its token.\n");
    return false;
}

static void answer_metrics(struct exchange *exchange)
{
    AUTO(buf_free) struct buf text = {0};
    AUTO(json_free) cJSON *view = live_view_snapshot(site.view);
    metrics_write(&text, view);
    answer(exchange, 200, "text/plain; version=0.0.4; charset=utf-8", buf_text(&text));
}

static void route(struct exchange *exchange)
{
    const struct {
        const char *path, *type, *body;
    } files[] = {
        {"/", "text/html; charset=utf-8", page_index},
        {"/style.css", "text/css; charset=utf-8", page_style},
        {"/app.js", "text/javascript; charset=utf-8", page_app},
        {"/charts.js", "text/javascript; charset=utf-8", page_charts},
        {"/chart.min.js", "text/javascript; charset=utf-8", page_chart_library},
    };
    const char *path = exchange->path;
    int64_t from = 0;
    parse_count(find_value(&exchange->pool, exchange->query, '&', "from"), &from);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (text_equal(path, files[i].path)) {
            answer(exchange, 200, files[i].type, files[i].body);
            return;
        }
    }
    if (text_equal(path, "/api/status"))
        answer_json(exchange, live_view_status(site.view));
    else if (text_equal(path, "/api/view"))
        answer_json(exchange, live_view_snapshot(site.view));
    else if (text_equal(path, "/api/curves"))
        answer_json(exchange, live_view_curves(site.view, CHARTED_NODES));
    else if (text_equal(path, "/api/log"))
        answer_json(exchange, live_view_log(site.view, (uint64_t)from, LINES_AT_ONCE));
    else if (text_equal(path, "/metrics"))
        answer_metrics(exchange);
    else
        answer(exchange, 404, TEXT, "There is no such page.\n");
}

static void handle(nng_aio *aio)
{
    struct exchange exchange = {.request = nng_aio_get_input(aio, 0)};
    if (nng_http_res_alloc(&exchange.response) != 0) {
        nng_aio_finish(aio, NNG_ENOMEM);
        return;
    }
    char *query = pool_string(&exchange.pool, nng_http_req_get_uri(exchange.request));
    exchange.path = text_split(&query, '?');
    exchange.query = query ? query : "";
    nng_http_res_set_header(exchange.response, "Content-Security-Policy", POLICY);
    nng_http_res_set_header(exchange.response, "X-Content-Type-Options", "nosniff");
    nng_http_res_set_header(exchange.response, "Cache-Control", "no-store");
    if (admit(&exchange))
        route(&exchange);
    pool_free(&exchange.pool);
    nng_aio_set_output(aio, 0, exchange.response);
    nng_aio_finish(aio, 0);
}

int server_start(struct live_view *view, struct server_settings settings, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    static nng_http_server *server;
    nng_http_handler *handler = NULL;
    nng_url *url = NULL;
    nng_sockaddr bound;
    site.view = view;
    site.settings = settings;
    snprintf(site.cookie_name, sizeof site.cookie_name, "dtrain_%d", settings.port);
    bool is_v6 = strchr(settings.address, ':');
    const char *address = pool_printf(&pool, "http://%s%s%s:%d", is_v6 ? "[" : "", settings.address,
                                      is_v6 ? "]" : "", settings.port);
    /* The handler takes GET and HEAD alone, and no body. */
    int code = nng_url_parse(&url, address);
    code = code ? code : nng_http_server_hold(&server, url);
    code = code ? code : nng_http_handler_alloc(&handler, "/", handle);
    code = code ? code : nng_http_handler_set_tree(handler);
    code = code ? code : nng_http_handler_collect_body(handler, true, 0);
    code = code ? code : nng_http_server_add_handler(server, handler);
    code = code ? code : nng_http_server_start(server);
    code = code ? code : nng_http_server_get_addr(server, &bound);
    nng_url_free(url);
    if (code)
        return dt_fail(err, code == NNG_EADDRINUSE ? DT_EEXISTS : DT_EFAILED,
                       code == NNG_EADDRINUSE ? "another --port, or --port 0" : NULL,
                       "cannot serve at %s: %s", address, nng_strerror(code));
    return ntohs(bound.s_family == NNG_AF_INET ? bound.s_in.sa_port : bound.s_in6.sa_port);
}
