/* A job run's output, from OCI Logging's search. That sorts by the millisecond and no further, so
 * the agent numbers its lines, and we sort those that have the same time. */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/text.h"
#include "common/web/url.h"
#include "coordinator/platforms/cloud/log_search.h"
#include "coordinator/platforms/oci/oci.h"
#include "coordinator/ui/say.h"
#include "lib/job/journal.h"
#include "storage/store.h"

enum {
    OVERLAP_S = 3 * 60,        /* between a line's writing and its being found */
    CLOCK_SLACK_S = 6 * 60,    /* more than OCI lets a signer's clock be off */
    SPAN_S = 13 * 24 * 60 * 60 /* one search may cover 14 days */
};

struct line {
    struct log_entry entry;
    double written_ms;
    unsigned long long number; /* 0 if it has none */
    size_t place;              /* in the reply */
};

struct lines {
    struct line *items;
    size_t count;
};

struct search {
    struct platform *platform;
    const struct platform_job *job;
    const char *scope, *page;
    int64_t from_s, to_s; /* what is left to search */
    int64_t span_s;
    struct lines held; /* of the last page's last time, of which the next may have more */
};

static void add_line(struct pool *pool, struct lines *lines, struct line line)
{
    line.entry.id = pool_string(pool, line.entry.id);
    line.entry.text = pool_string(pool, line.entry.text);
    line.place = lines->count;
    POOL_APPEND(pool, lines->items, lines->count, line);
}

static struct line read_line(struct pool *pool, const cJSON *found)
{
    const cJSON *content = json_get(found, "logContent"), *data = json_get(content, "data");
    const char *text = json_text(data, "message", NULL);
    struct line line = {.written_ms = json_number(found, "datetime", 0)};
    line.entry = (struct log_entry){
        json_text(content, "id", ""),
        text ? text : cloud_json_text(pool, data),
        time_from_iso(json_text(content, "time", "")),
        time_from_iso(json_text(json_get(content, "oracle"), "ingestedtime", "")),
    };
    const char *digits = text_after(line.entry.text, JOURNAL_NUMBER_MARK);
    char *rest;
    unsigned long long number = digits ? strtoull(digits, &rest, 10) : 0;
    if (number && text_after(rest, " [")) {
        line.number = number;
        line.entry.text = rest + 1;
    }
    return line;
}

static int compare_lines(const void *left, const void *right)
{
    const struct line *a = left, *b = right;
    if (a->written_ms != b->written_ms)
        return a->written_ms > b->written_ms ? 1 : -1;
    if (a->number != b->number)
        return a->number > b->number ? 1 : -1;
    return a->place > b->place ? 1 : -1;
}

static void add_results(struct search *search, struct log_page *page, const cJSON *results)
{
    struct lines lines = {0};
    const cJSON *result;
    for (size_t i = 0; i < search->held.count; i++)
        add_line(page->pool, &lines, search->held.items[i]);
    cJSON_ArrayForEach (result, results)
        add_line(page->pool, &lines, read_line(page->pool, json_get(result, "data")));
    search->held = (struct lines){0};
    if (!lines.count)
        return;
    double last_ms = lines.items[lines.count - 1].written_ms;
    qsort(lines.items, lines.count, sizeof *lines.items, compare_lines);
    for (size_t i = 0; i < lines.count; i++) {
        struct line line = lines.items[page->only_status ? lines.count - 1 - i : i];
        if (search->page && line.written_ms == last_ms)
            add_line(search->platform->pool, &search->held, line);
        else
            POOL_APPEND(page->pool, page->entries, page->count, line.entry);
    }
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
    call.url = oci_url(search->platform, "logging", "20190909/search?limit=%zu%s%s", page->size,
                       search->page ? "&page=" : "",
                       search->page ? url_escape(pool, search->page, "") : "");
    cJSON *reply = oci_call(search->platform, &call, err);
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
        search->held = (struct lines){0};
        return 0;
    }
    if (!reply)
        return dt_wrap(err, "reading OCI Logging");
    add_results(search, page, json_get(reply, "results"));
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
static const char *find_compartment(struct platform *platform, const char *group,
                                    struct dt_err *err)
{
    struct oci_account *account = platform->state;
    if (account->log_group && text_equal(account->log_group, group))
        return account->log_compartment;
    struct oci_call call = {"GET",
                            .url = oci_url(platform, "logging", "20200531/logGroups/%s", group)};
    AUTO(json_free) cJSON *reply = oci_call(platform, &call, err);
    if (!reply && dt_err_is_transient(err))
        return NULL;
    account->log_group = pool_string(platform->kept_pool, group);
    account->log_compartment = pool_string(
        platform->kept_pool, json_text(reply, "compartmentId", platform->target.compartment));
    return account->log_compartment;
}

int oci_read_log(struct platform *platform, const struct platform_job *job,
                 struct log_reading *reading, struct dt_err *err)
{
    const struct oci_run *run = job->detail;
    if (!run->log_group) {
        if (!reading->offset++)
            say("job %s has no log group, so OCI keeps none of its output", job->id);
        return 0;
    }
    const char *compartment = find_compartment(platform, run->log_group, err);
    if (!compartment)
        return -1;
    struct search search = {
        platform,
        job,
        pool_printf(platform->pool, "%s/%s", compartment, run->log_group),
        .from_s = MAX(job->submitted_s - CLOCK_SLACK_S, (int64_t)reading->offset),
        .to_s = (run->finished_s ? run->finished_s : time(NULL)) + CLOCK_SLACK_S,
        .span_s = SPAN_S,
    };
    if (search.from_s >= search.to_s)
        return 0;
    return log_search_read(&(struct log_search){turn_page, &search, OVERLAP_S}, job, reading, err);
}
