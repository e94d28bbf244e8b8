/* A job run's output, from OCI Logging's search. */
#include <string.h>
#include <time.h>

#include "common/text.h"
#include "coordinator/providers/cloud/log_search.h"
#include "coordinator/providers/oci/oci.h"
#include "coordinator/ui/say.h"
#include "proto/journal.h"
#include "storage/store.h"

enum {
    OVERLAP_S = 3 * 60,        /* between a line's writing and its being found */
    CLOCK_SLACK_S = 6 * 60,    /* more than OCI lets a signer's clock be off */
    SPAN_S = 13 * 24 * 60 * 60 /* one search may cover 14 days */
};

struct search {
    struct job_provider *provider;
    const struct remote_job *job;
    const char *scope, *page;
    int64_t from_s, to_s; /* what is left to search */
    int64_t span_s;
};

static void add_entry(struct log_page *page, const cJSON *result)
{
    const cJSON *content = json_get(json_get(result, "data"), "logContent"),
                *data = json_get(content, "data");
    const char *text = json_text(data, "message", NULL);
    struct log_entry entry = {
        pool_string(page->pool, json_text(content, "id", "")),
        text ? pool_string(page->pool, text) : cloud_json_text(page->pool, data),
        time_from_iso(json_text(content, "time", "")),
        time_from_iso(json_text(json_get(content, "oracle"), "ingestedtime", "")),
    };
    POOL_APPEND(page->pool, page->entries, page->count, entry);
}

static cJSON *ask(struct search *search, struct log_page *page, struct dt_err *err)
{
    struct pool *pool = page->pool;
    int64_t span_s = MIN(search->span_s, search->to_s - search->from_s);
    int64_t start_s = page->only_status ? search->to_s - span_s : search->from_s;
    AUTO(json_free) cJSON *body = cJSON_CreateObject();
    cJSON_AddStringToObject(body, "timeStart", cloud_time(pool, start_s));
    cJSON_AddStringToObject(body, "timeEnd", cloud_time(pool, start_s + span_s));
    /* The source matches only as a pattern. */
    cJSON_AddStringToObject(
        body, "searchQuery",
        pool_printf(pool, "search \"%s\" | where source = '*%s*'%s | sort by datetime %s",
                    search->scope, search->job->handle,
                    page->only_status ? " and data.message = '*" JOURNAL_STATUS_MARK "*'" : "",
                    page->only_status ? "desc" : "asc"));
    struct oci_call call = {"POST", .body = body};
    call.url =
        oci_url(search->provider, "logging", "20190909/search?limit=%zu%s%s", page->size,
                search->page ? "&page=" : "", search->page ? http_escape(pool, search->page) : "");
    cJSON *reply = oci_call(search->provider, &call, err);
    search->page = call.next_page;
    search->span_s = span_s;
    page->now_s = call.answered_s;
    return reply;
}

static int turn_page(void *context, struct log_page *page, struct dt_err *err)
{
    struct search *search = context;
    AUTO(json_free) cJSON *reply = ask(search, page, err);
    if (!reply && strstr(err->msg, "result is too large") && search->span_s > 1) {
        search->span_s /= 2;
        return 0;
    }
    if (!reply)
        return dt_wrap(err, "reading OCI Logging");
    const cJSON *results = json_get(reply, "results"), *result;
    cJSON_ArrayForEach (result, results)
        add_entry(page, result);
    if (search->page)
        return 0;
    if (page->only_status)
        search->to_s -= search->span_s;
    else
        search->from_s += search->span_s;
    search->span_s = MIN(2 * search->span_s, SPAN_S);
    page->is_last = search->from_s >= search->to_s;
    return 0;
}

/* A search must name the log group's compartment. One who may not look it up gets the job's. */
static const char *find_compartment(struct job_provider *provider, const char *group,
                                    struct dt_err *err)
{
    struct oci_account *account = provider->state;
    if (account->log_group && text_equal(account->log_group, group))
        return account->log_compartment;
    struct oci_call call = {"GET",
                            .url = oci_url(provider, "logging", "20200531/logGroups/%s", group)};
    AUTO(json_free) cJSON *reply = oci_call(provider, &call, err);
    if (!reply && dt_err_is_transient(err))
        return NULL;
    account->log_group = pool_string(provider->kept_pool, group);
    account->log_compartment = pool_string(
        provider->kept_pool, json_text(reply, "compartmentId", provider->venue.compartment));
    return account->log_compartment;
}

int oci_read_log(struct job_provider *provider, const struct remote_job *job,
                 struct log_reading *reading, struct dt_err *err)
{
    const struct oci_run *run = job->detail;
    if (!run->log_group) {
        if (!reading->offset++)
            say("job %s has no log group, so OCI keeps none of its output", job->id);
        return 0;
    }
    const char *compartment = find_compartment(provider, run->log_group, err);
    if (!compartment)
        return -1;
    struct search search = {
        provider,
        job,
        pool_printf(provider->pool, "%s/%s", compartment, run->log_group),
        .from_s = MAX(job->submitted_s - CLOCK_SLACK_S, (int64_t)reading->offset),
        .to_s = (run->finished_s ? run->finished_s : time(NULL)) + CLOCK_SLACK_S,
        .span_s = SPAN_S,
    };
    if (search.from_s >= search.to_s)
        return 0;
    return log_search_read(&(struct log_search){turn_page, &search, OVERLAP_S}, job, reading, err);
}
