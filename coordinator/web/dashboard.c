#include "coordinator/web/dashboard.h"

#include <arpa/inet.h>
#include <sodium.h>
#include <string.h>
#include <strings.h>

#include "common/net.h"
#include "common/text.h"
#include "common/units.h"
#include "common/web/url.h"
#include "coordinator/web/metrics.h"
#include "coordinator/web/runs_api.h"

#define TEXT "text/plain; charset=utf-8"
#define SCRIPT "text/javascript; charset=utf-8"
#define POLICY                                                                                     \
    "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors "     \
    "'none'"

enum {
    CHARTED_NODES = 16,
    LINES_AT_ONCE = 2000
};

extern const char page_index[], page_style[], page_app[], page_charts[], page_common[],
    page_compare[], page_runs[], page_chart_library[];

struct exchange {
    const struct dashboard *dashboard;
    struct pool *pool;
    struct dashboard_request request;
    struct dashboard_answer answer;
    const char *path, *query;
};

static void add_header(struct exchange *exchange, const char *name, const char *value)
{
    STRINGS_ADD(exchange->pool, &exchange->answer.headers, name, value);
}

static void answer(struct exchange *exchange, int status, const char *type, const char *body)
{
    exchange->answer.status = status;
    exchange->answer.body = pool_string(exchange->pool, body);
    add_header(exchange, "Content-Type", type);
}

static void answer_json(struct exchange *exchange, cJSON *json)
{
    if (!json) {
        answer(exchange, 404, TEXT, "There is no such run or trial.\n");
        return;
    }
    char *printed = cJSON_PrintUnformatted(json);
    answer(exchange, 200, "application/json", printed ? printed : "null");
    cJSON_free(printed);
    cJSON_Delete(json);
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

static bool is_the_token(const char *token, const char *given)
{
    return given && strlen(given) == strlen(token) &&
           sodium_memcmp(given, token, strlen(token)) == 0;
}

/* Another site's name that has been made to resolve to loopback must not read the page. */
static bool names_this_machine(struct exchange *exchange)
{
    struct url url;
    const char *host = exchange->request.host;
    struct in_addr v4;
    if (strpbrk(host, "/@?#") ||
        url_parse(exchange->pool, pool_printf(exchange->pool, "http://%s", host), &url,
                  &(struct dt_err){0}) < 0)
        return false;
    return !strcasecmp(url.host, "localhost") || text_equal(url.host, "::1") ||
           (inet_pton(AF_INET, url.host, &v4) == 1 && net_is_loopback(url.host));
}

/* Returns false after answering. A token in the address moves to a cookie, and out of the history.
 */
static bool admit(struct exchange *exchange)
{
    struct pool *pool = exchange->pool;
    const char *token = exchange->dashboard->settings.token;
    if (!token && !names_this_machine(exchange))
        answer(exchange, 403, TEXT, "This dashboard answers only to localhost.\n");
    if (!token)
        return names_this_machine(exchange);
    /* With the port, as cookies know nothing of ports. */
    const char *cookie = pool_printf(pool, "dtrain_%d", exchange->dashboard->settings.port);
    bool is_in_address = is_the_token(token, find_value(pool, exchange->query, '&', "token"));
    if (is_in_address && text_equal(exchange->path, "/")) {
        add_header(exchange, "Set-Cookie",
                   pool_printf(pool, "%s=%s; HttpOnly; SameSite=Lax; Path=/", cookie, token));
        add_header(exchange, "Location", "./");
        answer(exchange, 303, TEXT, "\n");
        return false;
    }
    if (is_in_address ||
        is_the_token(token, text_after(exchange->request.authorization, "Bearer ")) ||
        is_the_token(token, find_value(pool, exchange->request.cookie, ';', cookie)))
        return true;
    add_header(exchange, "WWW-Authenticate", "Bearer");
    answer(exchange, 401, TEXT, "Open the address that `dtrain serve` printed, with its token.\n");
    return false;
}

static void answer_metrics(struct exchange *exchange)
{
    AUTO(buf_free) struct buf text = {0};
    AUTO(json_free) cJSON *view = live_view_snapshot(exchange->dashboard->view);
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
        {"/app.js", SCRIPT, page_app},
        {"/charts.js", SCRIPT, page_charts},
        {"/common.js", SCRIPT, page_common},
        {"/compare.js", SCRIPT, page_compare},
        {"/runs.js", SCRIPT, page_runs},
        {"/chart.min.js", SCRIPT, page_chart_library},
    };
    const char *path = exchange->path;
    const char *run = find_value(exchange->pool, exchange->query, '&', "run");
    const char *trial = find_value(exchange->pool, exchange->query, '&', "trial");
    int64_t from = 0;
    parse_count(find_value(exchange->pool, exchange->query, '&', "from"), &from);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (text_equal(path, files[i].path)) {
            answer(exchange, 200, files[i].type, files[i].body);
            return;
        }
    }
    if (text_equal(path, "/api/status"))
        answer_json(exchange, live_view_status(exchange->dashboard->view));
    else if (text_equal(path, "/api/view"))
        answer_json(exchange, live_view_snapshot(exchange->dashboard->view));
    else if (text_equal(path, "/api/curves"))
        answer_json(exchange, live_view_curves(exchange->dashboard->view, CHARTED_NODES));
    else if (text_equal(path, "/api/log"))
        answer_json(exchange,
                    live_view_log(exchange->dashboard->view, (uint64_t)from, LINES_AT_ONCE));
    else if (text_equal(path, "/api/runs"))
        answer_json(exchange, runs_api_list());
    else if (text_equal(path, "/api/trials"))
        answer_json(exchange, runs_api_trials(run));
    else if (text_equal(path, "/api/run-curves"))
        answer_json(exchange, runs_api_curves(run, trial));
    else if (text_equal(path, "/metrics"))
        answer_metrics(exchange);
    else
        answer(exchange, 404, TEXT, "There is no such page.\n");
}

struct dashboard_answer dashboard_answer(const struct dashboard *dashboard,
                                         struct dashboard_request request, struct pool *pool)
{
    struct exchange exchange = {dashboard, pool, .request = request};
    char *query = pool_string(pool, request.uri);
    exchange.path = text_split(&query, '?');
    exchange.query = query ? query : "";
    add_header(&exchange, "Content-Security-Policy", POLICY);
    add_header(&exchange, "X-Content-Type-Options", "nosniff");
    add_header(&exchange, "Cache-Control", "no-store");
    if (admit(&exchange))
        route(&exchange);
    return exchange.answer;
}
