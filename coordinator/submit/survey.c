#include "coordinator/submit/survey.h"

#include <math.h>

#include "coordinator/submit/follow.h"
#include "coordinator/submit/submit.h"
#include "coordinator/ui/say.h"
#include "lib/job/journal.h"

struct survey {
    struct reports reports;
    struct buf scratch;
};

static void take_line(void *context, const char *line, size_t size)
{
    struct survey *survey = context;
    struct log_record record;
    uint32_t node;
    if (journal_parse(line, size, &node, &record, &survey->scratch))
        reports_take(&survey->reports, node, &record);
}

static void take_lines(void *survey, const char *lines, size_t size)
{
    each_line(lines, size, take_line, survey);
}

/* A node that was killed has had no last word. */
static void put_to_rest(Dt__NodeStatus *status)
{
    status->n_gpus = 0;
    status->host = NULL;
    for (size_t i = 0; i < status->job->n_workers; i++)
        if (status->job->workers[i]->exit_code < 0)
            status->job->workers[i]->state = "stopped";
}

static struct node *make_node(struct platform *platform, const struct platform_job *job,
                              uint32_t index, const struct reports *reports)
{
    struct pool *pool = platform->pool;
    struct provider_ops *named = POOL_NEW(pool, struct provider_ops, 1);
    struct node *node = POOL_NEW(pool, struct node, 1);
    named->name = platform->ops->name;
    node->status = reports_get(reports, pool, index);
    if (node->status && platform_job_is_over(job))
        put_to_rest(node->status);
    node->machine = (struct machine){
        named,
        pool_printf(pool, "%s/%u", job->handle, index),
        job->cluster,
        index,
        .state = platform_job_is_over(job)                       ? MACHINE_STOPPED
                 : node->status || job->state != PLATFORM_QUEUED ? MACHINE_RUNNING
                                                                 : MACHINE_BOOTING,
        .price_per_hour = NAN,
        .terms = offer_unknown(NULL),
    };
    return node;
}

/* The platform says whether it runs or is over, and the lead says the rest. */
static Dt__JobStatus *describe(struct platform *platform, const struct platform_job *job,
                               const Dt__JobStatus *leads)
{
    static const Dt__JobState states[] = {DT__JOB_STATE__JOB_WAITING,  DT__JOB_STATE__JOB_RUNNING,
                                          DT__JOB_STATE__JOB_STOPPING, DT__JOB_STATE__JOB_SUCCEEDED,
                                          DT__JOB_STATE__JOB_FAILED,   DT__JOB_STATE__JOB_STOPPED};
    struct pool *pool = platform->pool;
    Dt__JobStatus *status = leads ? message_copy(pool, leads) : NEW_MESSAGE(pool, job_status);
    bool has_failed = status->state == DT__JOB_STATE__JOB_FAILED && status->cause;
    const char *condition =
        pool_printf(pool, "%s: %s", platform->ops->name, platform_job_condition(pool, job));
    status->id = (char *)job->id;
    if (job->state != PLATFORM_RUNNING || job->is_bare)
        status->state = states[job->state];
    else if (!leads)
        status->state = DT__JOB_STATE__JOB_PREPARING;
    else if (job_state_is_final(status->state))
        status->state = DT__JOB_STATE__JOB_STOPPING;
    if (job->state != PLATFORM_RUNNING)
        status->waiting_for = job->state == PLATFORM_QUEUED ? (char *)condition : "";
    if (job->state == PLATFORM_FAILED && !has_failed) {
        status->exit_code = MAX(job->exit_code, 1);
        status->cause = NEW_MESSAGE(pool, failure);
        status->cause->kind = DT__FAILURE_KIND__FAILURE_TIMEOUT; /* which names no node */
        status->cause->summary = (char *)condition;
    } else if (job->state != PLATFORM_FAILED) {
        status->exit_code = job->state == PLATFORM_STOPPED;
        status->cause = platform_job_is_over(job) && !status->restarts ? NULL : status->cause;
    }
    return status;
}

struct cluster_job platform_job_survey(struct platform *platform, const struct platform_job *job,
                                       int64_t only_node)
{
    struct survey survey = {.reports.count = (size_t)MIN(MAX(job->nodes, 1), JOB_NODE_LIMIT)};
    AUTO(log_reading_free) struct log_reading reading = {true, take_lines, .context = &survey};
    struct dt_err err;
    if (job->state != PLATFORM_QUEUED && !job->is_bare &&
        platform->ops->read_log(platform, job, &reading, &err) < 0)
        say_warning("the nodes' state cannot be read: %s", err.msg);
    struct cluster_job seen = {.cluster = job->cluster};
    const Dt__JobStatus *leads = NULL;
    for (uint32_t i = 0; i < survey.reports.count; i++) {
        struct node *node = make_node(platform, job, i, &survey.reports);
        leads = leads || !node->status ? leads : node->status->job;
        if (!job->is_bare && (only_node == EVERY_NODE || only_node == i))
            nodes_add(platform->pool, &seen.nodes, node);
    }
    reports_free(&survey.reports);
    buf_free(&survey.scratch);
    seen.status = describe(platform, job, leads);
    seen.state = seen.status->state;
    return seen;
}
