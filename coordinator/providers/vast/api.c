#include "coordinator/providers/vast/api.h"

#include <stdatomic.h>
#include <string.h>
#include <time.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/http.h"
#include "coordinator/ui/say.h"

#define DEFAULT_URL "https://console.vast.ai"
#define KEY_HINT "set VAST_API_KEY, or run `vastai set api-key KEY`; keys are at cloud.vast.ai"

struct account {
    struct strings keys;
    atomic_size_t key_in_use;
};

static void add_key_from(struct pool *pool, struct strings *keys, const char *folder,
                         const char *name)
{
    AUTO(buf_free) struct buf text = {0};
    struct dt_err err;
    if (folder && file_read_text(path_join(pool, folder, name), 4 * KIB, &text, &err) < 0 &&
        err.code == DT_EINVAL)
        say_warning("%s; %s", err.msg, err.hint);
    if (*text_trim(buf_text(&text)))
        strings_add(pool, keys, pool_string(pool, text_trim(text.data)));
}

struct strings vast_keys(struct pool *pool)
{
    struct strings keys = {0};
    const char *home = env_own("HOME"), *config = env_own("XDG_CONFIG_HOME");
    const char *given = env_own("VAST_API_KEY");
    if (given && *(given = text_trim(pool_string(pool, given)))) {
        strings_add(pool, &keys, given);
        return keys;
    }
    if (!config && home)
        config = path_join(pool, home, ".config");
    add_key_from(pool, &keys, config, "vastai/vast_tfa_key");
    size_t sessions = keys.count;
    add_key_from(pool, &keys, config, "vastai/vast_api_key");
    if (keys.count == sessions)
        add_key_from(pool, &keys, home, ".vast_api_key");
    return keys;
}

static struct account *open_account(struct provider *provider, bool needs_key, struct dt_err *err)
{
    struct account *account = provider->state;
    if (!account) {
        account = provider->state = POOL_NEW(provider->pool, struct account, 1);
        account->keys = vast_keys(provider->pool);
    }
    if (needs_key && account->keys.count == 0) {
        dt_err_set(err, DT_EDENIED, KEY_HINT "; or use --provider local or ssh",
                   "there is no vast.ai API key");
        return NULL;
    }
    for (size_t i = 0; i < account->keys.count; i++) {
        for (const char *at = account->keys.items[i]; *at; at++) {
            if (*at <= ' ' || *at > '~') {
                dt_err_set(
                    err, DT_EDENIED, KEY_HINT,
                    "the vast.ai API key has a space, a line break or an odd character in it");
                return NULL;
            }
        }
    }
    return account;
}

/* The service's own words, wherever it put them, and never with a key in them. */
static const char *explanation(struct pool *pool, const struct account *account, const cJSON *json,
                               struct web_reply *reply)
{
    const char *said =
        json_text(json, "msg", json_text(json, "message", json_text(json, "detail", NULL)));
    const char *raw = text_trim(buf_text(&reply->body));
    said = said ? said : json_text(json, "error", json || *raw == '<' || *raw == '{' ? "" : raw);
    char *text = pool_string(pool, said);
    for (size_t i = 0; i < account->keys.count; i++)
        for (char *key = text; (key = strstr(key, account->keys.items[i])); key++)
            memset(key, '*', strlen(account->keys.items[i]));
    return pool_printf(pool, "%.300s%sHTTP %d%s", text, *text ? " (" : "", reply->status,
                       *text ? ")" : "");
}

static bool is_over_quota(const cJSON *json, const char *said)
{
    return text_equal(json_text(json, "error", ""), "search_quota_exceeded") ||
           (text_contains_any_case(said, "search") && text_contains_any_case(said, "quota"));
}

/* A length of time is better than a date, as this machine's clock may be wrong. */
static int64_t until_quota_returns(const struct web_reply *reply, const cJSON *json)
{
    const char *after = web_header(reply, "Retry-After");
    const char *reset = web_header(reply, "X-RateLimit-Reset");
    int64_t now = time(NULL);
    double seconds =
        json_number(json, "retry_after", (double)(SECONDS_A_DAY - now % SECONDS_A_DAY));
    double given;
    if (parse_decimal(after, &given))
        seconds = given;
    else if (!json_get(json, "retry_after") && parse_decimal(reset, &given))
        seconds = given - (double)now;
    return SECONDS(MIN(MAX(seconds, 0), SECONDS_A_DAY) + 1);
}

/* Too many requests, or the front proxy's page for the same. The call had no effect. */
static bool is_throttled(const struct web_reply *reply, const cJSON *json, const char *said)
{
    return (reply->status == 429 || (reply->status == 403 && !json)) && !is_over_quota(json, said);
}

static int judge(const struct web_reply *reply, const cJSON *json, const char *said,
                 struct dt_err *err)
{
    const char *error = json_text(json, "error", "");
    bool refused = cJSON_IsFalse(json_get(json, "success"));
    if (reply->status / 100 == 2 && json && !refused)
        return 0;
    if (json_number(json, "new_contract", -1) >= 0) /* a refusal that made an instance anyway */
        return 0;
    if (is_over_quota(json, said))
        return dt_fail(err, DT_ELIMIT, "again after midnight UTC",
                       "vast.ai's daily search quota is used up, for another %s",
                       format_duration(until_quota_returns(reply, json)).text);
    if (strstr(said, "Two Factor"))
        return dt_fail(err, DT_EDENIED, "`vastai tfa login`, with VAST_API_KEY unset",
                       "vast.ai wants a two-factor login: %s", said);
    /* A wrong key may be answered with 404, which must never read as "the instance is gone". */
    if (reply->status == 401 || text_equal(error, "auth_error") ||
        strstr(said, "Session expired") || strstr(said, "Invalid user key") ||
        (reply->status == 403 && json))
        return dt_fail(err, DT_EDENIED, KEY_HINT, "vast.ai refused the API key: %s", said);
    if (text_equal(error, "insufficient_credit") || text_equal(error, "spend_rate_limit"))
        return dt_fail(err, DT_ESTATE,
                       "add credit, or verify the account, at cloud.vast.ai/billing",
                       "the vast.ai account cannot spend: %s", said);
    if (strstr(said, "no_such_ask") || text_equal(error, "no_such_ask") || reply->status == 409 ||
        text_equal(error, "not_found") || text_equal(error, "no_such_instance"))
        return dt_fail(err, DT_ENOTFOUND, NULL, "it is no longer there");
    if (strstr(said, "already associated"))
        return dt_fail(err, DT_EEXISTS, NULL, "%s", said);
    bool definite = reply->status / 100 == 3 || reply->status == 400 || reply->status == 410;
    return dt_fail(err, definite ? DT_EINVAL : DT_EUNAVAILABLE, NULL, "vast.ai answered: %s", said);
}

struct exchange {
    struct provider *provider;
    struct account *account;
    struct web_request request;
    struct web_reply reply;
};

static void exchange_free(struct exchange *exchange)
{
    web_reply_free(&exchange->reply);
    cJSON_free((char *)exchange->request.text);
}

static cJSON *send_once(struct exchange *exchange, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (http_send(&exchange->request, &exchange->reply, err) < 0) {
        dt_err_prefix(err, "cannot reach vast.ai");
        dt_err_hint(err, "check the network%s", env_own("VAST_URL") ? ", and VAST_URL" : "");
        return NULL;
    }
    cJSON *json = cJSON_Parse(buf_text(&exchange->reply.body));
    const char *said = explanation(&pool, exchange->account, json, &exchange->reply);
    exchange->reply.is_throttled = is_throttled(&exchange->reply, json, said);
    if (judge(&exchange->reply, json, said, err) == 0)
        return json;
    if (err->code == DT_ELIMIT)
        exchange->provider->search_pause_ms = until_quota_returns(&exchange->reply, json);
    json_free(&json);
    return NULL;
}

char *vast_url(struct pool *pool, const char *path)
{
    char *origin = text_trim(pool_string(pool, env_own_or("VAST_URL", DEFAULT_URL)));
    return path_join(pool, origin, path + 1);
}

cJSON *vast_call(struct provider *provider, enum vast_manner manner, const char *method,
                 const char *path, const cJSON *body, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct account *account = open_account(provider, manner != VAST_PUBLIC, err);
    if (!account)
        return NULL;
    AUTO(exchange_free)
    struct exchange exchange = {
        .provider = provider,
        .account = account,
        .request = {method, .url = vast_url(&pool, path)},
    };
    web_set_body(&exchange.request, JSON_TYPE, body ? cJSON_PrintUnformatted(body) : NULL);
    for (int tries = 1;; tries++) {
        size_t key = account->key_in_use;
        exchange.request.bearer = account->keys.count ? account->keys.items[key] : NULL;
        cJSON *json = send_once(&exchange, err);
        if (json)
            return json;
        if (err->code == DT_EDENIED &&
            key + 1 < account->keys.count) { /* the session has expired */
            account->key_in_use = key + 1;
            continue;
        }
        if (!http_back_off(&exchange.reply, tries, manner != VAST_ONCE, err))
            return NULL;
    }
}
