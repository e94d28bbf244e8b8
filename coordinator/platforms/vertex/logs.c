/* A job's output, from Cloud Logging. */
#include "coordinator/platforms/cloud/log_search.h"
#include "coordinator/platforms/vertex/vertex.h"
#include "lib/job/journal.h"
#include "storage/store.h"

enum {
    OVERLAP_S = 30, /* between an entry's receipt and its being found */
    CLOCK_SLACK_S = 60
};

struct search {
    struct platform *platform;
    const struct platform_job *job;
    const char *page_token;
};

static char *filter_for(const struct platform_job *job, const struct log_page *page)
{
    struct pool *pool = page->pool;
    struct strings terms = {0};
    STRINGS_ADD(pool, &terms, "resource.type=\"ml_job\"",
                pool_printf(pool, "resource.labels.job_id=\"%s\"", job->handle),
                /* Only this time is indexed. */
                pool_printf(pool, "timestamp>=\"%s\"",
                            cloud_time(pool, MAX(job->submitted_s - CLOCK_SLACK_S, 0))));
    if (page->since_s)
        strings_add(pool, &terms,
                    pool_printf(pool, "receiveTimestamp>=\"%s\"", cloud_time(pool, page->since_s)));
    if (page->only_status)
        strings_add(pool, &terms,
                    "(textPayload:\"" JOURNAL_STATUS_MARK
                    "\" OR jsonPayload.message:\"" JOURNAL_STATUS_MARK "\")");
    return strings_join(pool, &terms, " AND ");
}

static void add_entry(struct log_page *page, const cJSON *json)
{
    const cJSON *payload = json_get(json, "jsonPayload");
    const char *text = json_text(json, "textPayload", json_text(payload, "message", NULL));
    if (!text && !payload) /* an audit record */
        return;
    struct log_entry entry = {
        pool_string(page->pool, json_text(json, "insertId", "")),
        text ? pool_string(page->pool, text) : cloud_json_text(page->pool, payload),
        time_from_iso(json_text(json, "timestamp", "")),
        time_from_iso(json_text(json, "receiveTimestamp", "")),
    };
    POOL_APPEND(page->pool, page->entries, page->count, entry);
}

static int turn_page(void *context, struct log_page *page, struct dt_err *err)
{
    struct search *search = context;
    struct platform *platform = search->platform;
    AUTO(json_free) cJSON *body = cJSON_CreateObject();
    json_add_text(cJSON_AddArrayToObject(body, "resourceNames"), NULL,
                  pool_printf(page->pool, "projects/%s", platform->target.project));
    cJSON_AddStringToObject(body, "filter", filter_for(search->job, page));
    cJSON_AddStringToObject(body, "orderBy",
                            page->only_status ? "timestamp desc" : "timestamp asc");
    cJSON_AddNumberToObject(body, "pageSize", (double)page->size);
    if (search->page_token)
        cJSON_AddStringToObject(body, "pageToken", search->page_token);
    struct vertex_call call = {vertex_logs_url(page->pool), .body = body};
    AUTO(json_free) cJSON *reply = vertex_call(platform, &call, err);
    if (!reply)
        return dt_wrap(err, "reading Cloud Logging");
    const cJSON *entries = json_get(reply, "entries"), *entry;
    cJSON_ArrayForEach (entry, entries)
        add_entry(page, entry);
    search->page_token = pool_string(platform->pool, json_text(reply, "nextPageToken", ""));
    page->is_last = !*search->page_token;
    page->now_s = call.answered_s;
    return 0;
}

int vertex_read_log(struct platform *platform, const struct platform_job *job,
                    struct log_reading *reading, struct dt_err *err)
{
    struct search search = {platform, .job = job};
    return log_search_read(&(struct log_search){turn_page, &search, OVERLAP_S}, job, reading, err);
}
