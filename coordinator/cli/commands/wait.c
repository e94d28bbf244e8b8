#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/cli/platform/platform.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/logs/feed.h"
#include "coordinator/runs/run.h"
#include "coordinator/status/report.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/say.h"

static bool is_in_a_job(const struct node *node, struct cluster_jobs jobs)
{
    for (const struct cluster_job *job = jobs.items; job < jobs.items + jobs.count; job++)
        for (size_t i = 0; i < job->nodes.count; i++)
            if (job->nodes.items[i] == node)
                return true;
    return false;
}

/* A node that gave no answer may have had a job of its own, unless it is known as a member. */
static int check_all_accounted_for(struct nodes nodes, struct cluster_jobs jobs, struct dt_err *err)
{
    size_t members = 0;
    for (size_t i = 0; i < jobs.count; i++)
        members += jobs.items[i].status->n_member_ids;
    for (size_t i = 0; i < nodes.count && members < nodes.count; i++)
        if (nodes.items[i]->failed && !is_in_a_job(nodes.items[i], jobs))
            return nodes_report(nodes, err);
    warn_of_silent_nodes(nodes);
    return 0;
}

static int survey_unless_lost(struct node *node, void *context, struct dt_err *err)
{
    (void)context;
    node->status = NULL;
    return node->failed ? -1 : node_survey(node, false, err);
}

static int follow_to_the_end(const struct args *args, const struct cluster *cluster,
                             struct cluster_jobs jobs, int64_t deadline, struct dt_err *err)
{
    say("waiting for job %s; Ctrl-C leaves it running", jobs_foremost(jobs)->status->id);
    Dt__LogRequest request = DT__LOG_REQUEST__INIT;
    request.selection = DT__LOG_SELECTION__LOG_NOTES;
    request.until = DT__LOG_UNTIL__UNTIL_ENDED;
    struct printer *printer =
        printer_new((struct printer_settings){.output = stderr, .notes = stderr});
    int result = log_feed_follow(args->settings.node == EVERY_NODE ? cluster : NULL, jobs, &request,
                                 deadline, printer, err);
    printer_close(printer);
    if (result < 0)
        return dt_fail(err, DT_ETIMEOUT, "`dtrain ps` shows what it is doing",
                       "the job has not ended after %s", format_duration(args->timeout_ms).text);
    return 0;
}

static int show_end(const struct args *args, struct cluster_jobs jobs)
{
    if (args->settings.json)
        print_jobs_json(jobs);
    else
        print_jobs(jobs_foremost(jobs)->state == DT__JOB_STATE__JOB_FAILED ? stderr : stdout, jobs);
    return job_exit_code(jobs_foremost(jobs));
}

/* A supervisor on this laptop destroys the nodes, and remembers for them. `job_id` may be NULL. */
static bool recall_end(struct cluster *cluster, const char *job_id, int64_t deadline,
                       struct cluster_jobs *jobs)
{
    struct run run;
    await_end_of_run(cluster->name, deadline);
    const Dt__JobStatus *status =
        run_load(&cluster->pool, cluster->name, &run, &(struct dt_err){0}) == 0
            ? run_load_outcome(&run)
            : NULL;
    if (!status || (job_id && !text_equal(job_id, status->id)))
        return false;
    *jobs = (struct cluster_jobs){
        pool_copy(&cluster->pool, &(struct cluster_job){.status = status, .state = status->state},
                  sizeof *jobs->items),
        1};
    return true;
}

/* If the job's nodes may have been replaced, the provider is asked for them again. */
static int survey_again(const struct args *args, struct cluster *cluster, bool may_have_changed,
                        struct nodes *nodes, struct dt_err *err)
{
    if (may_have_changed && (cluster_list(cluster, RESTART_ONLY, err) < 0 ||
                             cluster_select(cluster, args->settings.node, nodes, err) < 0))
        return -1;
    nodes_each(*nodes, survey_unless_lost, NULL);
    return 0;
}

static int show_past_end(const struct args *args, struct dt_err *err)
{
    const Dt__JobStatus *status = run_load_outcome(&args->run);
    if (!status)
        return dt_fail(err, DT_ESTATE, NULL, "run %s was given up before it ended", args->run.id);
    return show_end(args, (struct cluster_jobs){
                              &(struct cluster_job){status, status->state, .cluster = NULL}, 1});
}

/* Its nodes come and go, and only its supervisor knows when all is done. */
static int wait_for_sweep(struct args *args, const Dt__StoredRun *record, struct dt_err *err)
{
    run_await(record->cluster, RUN_CONCLUDED,
              args->timeout_ms < 0 ? NEVER : clock_after(args->timeout_ms));
    args->run = run_of_record(&args->pool, record);
    if (args->run.is_finished || run_load_outcome(&args->run))
        return show_past_end(args, err);
    if (run_has_supervisor(record->cluster))
        return dt_fail(err, DT_ETIMEOUT, NULL, "the sweep has not ended after %s",
                       format_duration(args->timeout_ms).text);
    return dt_fail(err, DT_ESTATE,
                   pool_printf(&args->pool, "`dtrain resume %s`, which waits for them", record->id),
                   "the sweep goes on, but has no supervisor to fetch its trials");
}

static int wait_for_jobs(struct args *args, struct dt_err *err)
{
    const Dt__StoredRun *latest = args->record ? args->record : latest_run_record(args);
    if (latest && *latest->sweep && !run_of_record(&args->pool, latest).is_finished)
        return wait_for_sweep(args, latest, err);
    if (args->run.is_finished)
        return show_past_end(args, err);
    AUTO(cluster_close) struct cluster cluster = {0};
    int64_t deadline = args->timeout_ms < 0 ? NEVER : clock_after(args->timeout_ms);
    struct job_search search = {.deadline = deadline};
    if (find_jobs_once_launched(args, &cluster, &search, err) < 0) {
        bool is_recalled =
            search.has_no_nodes && recall_end(&cluster, NULL, deadline, &search.jobs);
        return is_recalled ? show_end(args, search.jobs) : -1;
    }
    struct nodes nodes = search.nodes;
    struct cluster_jobs jobs = search.jobs;
    const Dt__JobStatus *awaited = message_copy(&args->pool, jobs_foremost(jobs)->status);
    bool is_running = !job_state_is_final(jobs_foremost(jobs)->state);
    if (is_running && follow_to_the_end(args, &cluster, jobs, deadline, err) < 0)
        return -1;
    if (args->settings.node == EVERY_NODE && recall_end(&cluster, awaited->id, deadline, &jobs))
        return show_end(args, jobs);
    if (is_running && survey_again(args, &cluster, job_was_launched(awaited), &nodes, err) < 0)
        return dt_wrap(err, "job %s is over, and only its supervisor knows how it ended",
                       awaited->id);
    jobs = jobs_gather(&cluster.pool, nodes);
    const struct cluster_job *foremost = jobs_foremost(jobs);
    if (!foremost)
        return nodes_report(nodes, err) < 0 ? -1 : 1;
    if (!job_state_is_final(foremost->state))
        return dt_fail(err, DT_ESTATE, "`dtrain wait` again", "job %s was replaced by %s",
                       awaited->id, foremost->status->id);
    jobs_excuse_replaced(jobs, nodes);
    int code = show_end(args, jobs);
    if (job_was_launched(foremost->status) && !run_has_supervisor(cluster.name))
        say("no supervisor runs here; `%s` fetches the results and ends the bill",
            hints_command(&args->pool, "dtrain supervise"));
    return check_all_accounted_for(nodes, jobs, err) < 0 ? -1 : code;
}

static const struct option_spec flags[] = {
    {"timeout", 0, OPTION_DURATION, ARG(timeout_ms), "DURATION", "give up after this long"},
    {0},
};

const struct command wait_command = {
    .name = "wait",
    .operands = "[RUN]",
    .most_words = 1,
    .takes_run = true,
    .summary = "wait for the job, and exit with its code",
    .example = "dtrain wait && dtrain fetch",
    .settings = {.names = "node json job"},
    .flags = {flags},
    .run = wait_for_jobs,
    .at_platform = platform_wait,
};
