#include "agent/run/reporter.h"

#include <string.h>
#include <unistd.h>

#include "agent/workspace/results.h"
#include "common/clock.h"
#include "common/io.h"
#include "lib/job/job_state.h"
#include "lib/job/journal.h"

#define LOOK_MS SECONDS(2)
#define IN_JOURNAL_MS SECONDS(30) /* there every status is kept, and may be paid for */

static void save(struct reporter *reporter, const char *name, const struct buf *contents)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *path =
        pool_printf(&pool, "%s/%s.%u", reporter->flags->report_folder, name, reporter->node);
    file_replace(path, contents->len ? contents->data : "", contents->len, 0644, SURVIVES_CRASH,
                 &(struct dt_err){0});
}

static Dt__NodeStatus *describe(struct reporter *reporter, struct pool *pool, bool hardware)
{
    Dt__NodeStatus *status = service_describe_node(reporter->service, pool, hardware);
    /* These grow with the job, and say nothing that its size does not. */
    status->job->n_member_ids = status->job->n_member_machines = 0;
    status->job->n_member_silent_ms = 0;
    return status;
}

/* With the lock held. */
static void print(struct reporter *reporter, const struct buf *lines)
{
    AUTO(buf_free) struct buf numbered = {0};
    for (size_t at = 0, length; reporter->flags->numbers_lines && at < lines->len; at += length) {
        const char *end = memchr(lines->data + at, '\n', lines->len - at);
        length = end ? (size_t)(end + 1 - lines->data) - at : lines->len - at;
        buf_printf(&numbered, JOURNAL_NUMBER_MARK "%llu ",
                   (unsigned long long)++reporter->lines_written);
        buf_add(&numbered, lines->data + at, length);
    }
    lines = numbered.len ? &numbered : lines;
    io_write_all(STDOUT_FILENO, lines->data, lines->len, NEVER);
}

static void tell(struct reporter *reporter, const Dt__NodeStatus *status)
{
    AUTO(buf_free) struct buf lines = {0};
    journal_add_status(&lines, reporter->node, status);
    if (reporter->flags->report_folder)
        save(reporter, "status", &lines);
    else
        print(reporter, &lines);
}

static void *report_now_and_then(void *argument)
{
    struct reporter *reporter = argument;
    Dt__JobStatus told = {0};
    bool has_stepped = false;
    for (int64_t due_at = 0;; clock_sleep(LOOK_MS)) {
        AUTO(pool_free) struct pool pool = {0};
        usage_sample(&reporter->service->usage);
        const Dt__JobStatus *job = describe(reporter, &pool, false)->job;
        bool has_first_step = !has_stepped && progress_has_step(job->progress);
        if (job->state == told.state && job->attempt == told.attempt && !has_first_step &&
            clock_left(due_at))
            continue;
        has_stepped |= has_first_step;
        const Dt__NodeStatus *status = describe(reporter, &pool, true);
        HOLD(&reporter->lock);
        if (reporter->is_closed)
            return NULL;
        tell(reporter, status);
        told = (Dt__JobStatus){.state = status->job->state, .attempt = status->job->attempt};
        due_at = reporter->flags->report_folder ? 0 : clock_after(IN_JOURNAL_MS);
    }
}

/* What an earlier agent of this job wrote is a result too. */
static void count_results_from_the_first_start(struct reporter *reporter)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *path = path_join(&pool, reporter->flags->report_folder, "began");
    struct stat info;
    if (stat(path, &info) == 0)
        workspace_count_results_from(&reporter->service->node.workspace, stat_modified_ns(&info));
    else
        file_replace(path, "", 0, 0644, SURVIVES_CRASH, &(struct dt_err){0});
}

void reporter_start(struct reporter *reporter, const struct run_flags *flags,
                    struct service *service, uint32_t node)
{
    *reporter = (struct reporter){flags, service, .node = node};
    monitor_init(&reporter->lock);
    if (flags->lists_results && flags->report_folder)
        count_results_from_the_first_start(reporter);
    if (flags->journal || flags->report_folder)
        pthread_detach(thread_start(report_now_and_then, reporter));
}

uint32_t reporter_first_rank(struct reporter *reporter, const struct log_record *record)
{
    if (record->source >= 0 && record->attempt != reporter->attempt) {
        AUTO(pool_free) struct pool pool = {0};
        const Dt__JobStatus *job = describe(reporter, &pool, false)->job;
        reporter->attempt = record->attempt;
        reporter->first_rank = job->n_workers ? job->workers[0]->rank : reporter->first_rank;
    }
    return reporter->first_rank;
}

void reporter_add_record(struct reporter *reporter, const struct log_record *record,
                         struct buf *out)
{
    struct log_record ranked = *record;
    if (record->source >= 0) /* each local rank has two streams */
        ranked.source = (int32_t)reporter_first_rank(reporter, record) + record->source / 2;
    journal_add_record(out, reporter->node, &ranked);
}

void reporter_write(struct reporter *reporter, const struct buf *lines)
{
    HOLD(&reporter->lock);
    print(reporter, lines);
}

/* Each is its name among the results, then where it is, and both end in a NUL. */
static void list_results(struct reporter *reporter, const Dt__JobSpec *spec, bool has_succeeded)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf names = {0};
    struct results_query query = results_query_for(spec, has_succeeded);
    struct file_list list = {0};
    struct dt_err err;
    if (results_list(&reporter->service->node.workspace, &query, &pool, &list,
                     NEW_MESSAGE(&pool, results_summary), &err) < 0) {
        agent_say("cannot list the results: %s", err.msg);
        return;
    }
    struct checkpoints *checkpoints = job_checkpoints(reporter->service->job);
    if (checkpoints && checkpoints_sift_results(checkpoints, &pool, &list, &err) < 0)
        agent_say("the results may have outdated copies among them: %s", err.msg);
    for (size_t i = 0; i < list.count; i++) {
        const Dt__File *file = list.files[i];
        if (file->inherited && reporter->node) /* the lead has restored it too */
            continue;
        const char *place = *file->origin ? file->origin : file->path;
        buf_add(&names, file->path, strlen(file->path) + 1);
        buf_add(&names, place, strlen(place) + 1);
    }
    save(reporter, "results", &names);
}

void reporter_finish(struct reporter *reporter, bool was_signalled)
{
    AUTO(pool_free) struct pool pool = {0};
    if (!reporter->flags->journal && !reporter->flags->report_folder)
        return;
    const Dt__NodeStatus *status = describe(reporter, &pool, false);
    HOLD(&reporter->lock);
    reporter->is_closed = true;
    tell(reporter, status);
    if (!reporter->flags->report_folder)
        return;
    if (was_signalled)
        save(reporter, "signalled", &(struct buf){0});
    if (reporter->flags->lists_results)
        list_results(reporter, job_spec(reporter->service->job),
                     status->job->state == DT__JOB_STATE__JOB_SUCCEEDED);
}
