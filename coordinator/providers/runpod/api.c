#include "coordinator/providers/runpod/api.h"

#include <string.h>

#include "common/env.h"
#include "common/text.h"
#include "coordinator/base/http.h"

#define URL_VARIABLE "RUNPOD_API_BASE_URL"

enum {
    PAGE_LIMIT = 400
};

char *runpod_origin(struct pool *pool)
{
    char *origin = text_trim(pool_string(pool, env_own_or(URL_VARIABLE, "https://api.runpod.io")));
    while (text_ends_with(origin, "/"))
        origin[strlen(origin) - 1] = '\0';
    return origin;
}

/* The service's own words, and never with the key in them. */
static const char *explanation(struct pool *pool, const char *key, const cJSON *problem, int status)
{
    struct strings parts = {0};
    strings_add(pool, &parts, json_text(problem, "detail", json_text(problem, "title", "")));
    const cJSON *violation;
    cJSON_ArrayForEach (violation, json_get(problem, "errors"))
        if (cJSON_IsString(violation))
            strings_add(pool, &parts, violation->valuestring);
    char *text = strings_join(pool, &parts, "; ");
    for (char *at = text; (at = strstr(at, key)); at++)
        memset(at, '*', strlen(key));
    return *text ? pool_printf(pool, "%.400s (HTTP %d)", text, status)
                 : pool_printf(pool, "HTTP %d", status);
}

/* A proxy's page says nothing of a pod, so only RunPod's own 404 may read as "it is gone". */
static int explain_refusal(enum runpod_manner manner, int status, bool is_runpods, const char *said,
                           struct dt_err *err)
{
    /* Only its prose tells no capacity from a request that breaks a rule. */
    bool is_unplaced = manner == RUNPOD_RENTING && (status == 400 || status == 403);
    if (is_runpods && (is_unplaced || status == 404))
        return dt_fail(err, DT_ENOTFOUND, NULL, "RunPod answered: %s", said);
    if (status == 401 || (is_runpods && status == 403))
        return dt_fail(err, DT_EDENIED,
                       "a key that may read and write, from console.runpod.io/user/settings",
                       "RunPod refused the API key: %s", said);
    if (status == 402)
        return dt_fail(err, DT_ESTATE, "add credit at console.runpod.io/user/billing",
                       "the RunPod account cannot spend: %s", said);
    if (is_runpods && status == 409)
        return dt_fail(err, DT_EEXISTS, NULL, "RunPod answered: %s", said);
    bool is_definite = status / 100 == 3 || status == 400 || status == 422;
    bool may_be_misdirected = !is_runpods && env_own(URL_VARIABLE);
    return dt_fail(err, is_definite ? DT_EINVAL : DT_EUNAVAILABLE,
                   may_be_misdirected ? "check " URL_VARIABLE ", which goes without /v2" : NULL,
                   "RunPod answered: %s", said);
}

static cJSON *send_once(enum runpod_manner manner, const struct web_request *request,
                        struct web_reply *reply, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (http_send(request, reply, err) < 0) {
        dt_err_prefix(err, "cannot reach RunPod");
        dt_err_hint(err, "check the network%s", env_own(URL_VARIABLE) ? ", and " URL_VARIABLE : "");
        return NULL;
    }
    cJSON *json = reply->status == 204 ? cJSON_CreateObject() : cJSON_Parse(buf_text(&reply->body));
    if (web_succeeded(reply) && cJSON_IsObject(json))
        return json;
    explain_refusal(manner, reply->status, json_text(json, "detail", NULL),
                    explanation(&pool, request->bearer, json, reply->status), err);
    json_free(&json);
    return NULL;
}

cJSON *runpod_call(enum runpod_manner manner, const char *method, const char *path,
                   const cJSON *body, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct web_request request = {method, pool_printf(&pool, "%s/v2%s", runpod_origin(&pool), path),
                                  .bearer = runpod_key(&pool, err)};
    if (!request.bearer)
        return NULL;
    char *text = body ? cJSON_PrintUnformatted(body) : NULL;
    web_set_body(&request, JSON_TYPE, text);
    cJSON *json;
    for (int tries = 1; !(json = send_once(manner, &request, &reply, err)); tries++)
        if (!http_back_off(&reply, tries, manner == RUNPOD_REPEATABLE, err))
            break;
    cJSON_free(text);
    return json;
}

int runpod_delete(const char *collection, const char *id, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *path = pool_printf(&pool, "/%s/%s", collection, url_escape(&pool, id, ""));
    AUTO(json_free) cJSON *reply = runpod_call(RUNPOD_REPEATABLE, "DELETE", path, NULL, err);
    return reply || err->code == DT_ENOTFOUND ? 0 : -1;
}

/* Sets `cursor` to the next page's, or to NULL after the last. A page may be short or empty and yet
 * not be the last, and an older service has no pages at all. */
static int add_page(struct pool *pool, const char *collection, const char **cursor, cJSON *all,
                    struct dt_err *err)
{
    const char *path = pool_printf(pool, "/%s%s%s", collection, *cursor ? "?cursor=" : "",
                                   *cursor ? url_escape(pool, *cursor, "") : "");
    AUTO(json_free) cJSON *page = runpod_call(RUNPOD_REPEATABLE, "GET", path, NULL, err);
    if (!page) {
        err->code = err->code == DT_ENOTFOUND ? DT_EUNAVAILABLE : err->code;
        return -1;
    }
    cJSON *rows = json_get(page, collection);
    if (!cJSON_IsArray(rows))
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "RunPod's reply has no list of %s", collection);
    while (rows->child)
        cJSON_AddItemToArray(all, cJSON_DetachItemViaPointer(rows, rows->child));
    const cJSON *paging = json_get(page, "pagination");
    bool has_more = cJSON_IsTrue(json_get(paging, "hasNextPage"));
    *cursor = has_more ? json_copy_text(pool, paging, "nextCursor") : NULL;
    if (has_more && !(*cursor && **cursor))
        return dt_fail(err, DT_EUNAVAILABLE, NULL,
                       "RunPod's list of %s goes on, but it does not say where", collection);
    return 0;
}

cJSON *runpod_list_all(const char *collection, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    cJSON *all = cJSON_CreateArray();
    const char *cursor = NULL;
    for (int pages = 1; add_page(&pool, collection, &cursor, all, err) == 0; pages++) {
        if (!cursor)
            return all;
        if (pages == PAGE_LIMIT) {
            dt_err_set(err, DT_EPROTO, NULL, "RunPod's list of %s has not ended after %d pages",
                       collection, PAGE_LIMIT);
            break;
        }
    }
    json_free(&all);
    return NULL;
}
