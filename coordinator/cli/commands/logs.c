#include "common/clock.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/logs/archive.h"
#include "coordinator/logs/feed.h"
#include "coordinator/runs/record.h"
#include "coordinator/submit/follow.h"
#include "coordinator/submit/submit.h"
#include "coordinator/sweep/book.h"
#include "coordinator/sweep/errands.h"
#include "coordinator/ui/say.h"

/* A rank is unknown only once every node has said which ranks it runs. */
static int check_rank(struct nodes nodes, int64_t rank, struct dt_err *err)
{
    uint32_t highest = 0;
    for (size_t i = 0; i < nodes.count; i++) {
        const Dt__NodeStatus *status = nodes.items[i]->status;
        if (!status || (status->job && status->job->n_workers == 0))
            return 0;
        if (status->job)
            highest = MAX(highest, status->job->workers[status->job->n_workers - 1]->rank);
    }
    if (rank > highest)
        return dt_fail(err, DT_EUSAGE, "`dtrain ps` lists the ranks",
                       "there is no rank %lld; the highest is %u", (long long)rank, highest);
    return 0;
}

/* Once the nodes are gone: the latest job that was supervised from this laptop. */
static bool find_archived_job(struct cluster *cluster, const struct run *past_run,
                              struct cluster_jobs *jobs)
{
    struct archives archives = archives_find(&cluster->pool, cluster->name, past_run);
    struct cluster_job job = {.cluster = cluster->name, .past_run = past_run};
    Dt__JobStatus *status = NEW_MESSAGE(&cluster->pool, job_status);
    int64_t latest = 0;
    for (size_t i = 0; i < archives.count; i++) {
        struct stat info;
        if (stat(archives.items[i].path, &info) == 0 && stat_modified_ns(&info) >= latest) {
            latest = stat_modified_ns(&info);
            status->id = (char *)archives.items[i].job_id;
        }
    }
    job.status = status;
    *jobs = (struct cluster_jobs){pool_copy(&cluster->pool, &job, sizeof job), 1};
    return archives.count;
}

static struct printer *open_printer(const struct args *args, bool name_nodes)
{
    return printer_new((struct printer_settings){
        .output = stdout,
        .notes = stderr,
        .style = args->raw             ? LOG_RAW
                 : args->settings.json ? LOG_JSON
                                       : LOG_PREFIXED,
        .name_nodes = name_nodes,
        .only_tail = args->tail >= 0,
        .tail = (size_t)args->tail,
    });
}

static int check_flags(const struct args *args, struct dt_err *err)
{
    return args->raw && args->settings.json
               ? dt_fail(err, DT_EUSAGE, NULL, "--raw and --json do not go together")
               : 0;
}

static int logs_at_platform(struct args *args, struct platform *platform, struct dt_err *err)
{
    struct platform_job job;
    if (check_flags(args, err) < 0 ||
        platform_job_find(platform, args->settings.job, &job, err) < 0)
        return -1;
    AUTO(follower_close)
    struct follower follower = {platform, &job, open_printer(args, false), args->settings.node,
                                .rank = args->rank};
    int result = args->follow ? follower_run(&follower, NEVER, err) : follower_read(&follower, err);
    return printer_is_broken(follower.printer) ? 1 : result;
}

/* From the laptop's copy, which a supervisor keeps up to date. */
static int logs_of_trial(struct args *args, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    const Dt__StoredRun *record = args->record ? args->record : latest_run_record(args);
    uint32_t number;
    if (args->follow || args->rank >= 0)
        return dt_fail(err, DT_EUSAGE, NULL, "--trial goes with neither --follow nor --rank");
    if (!record || !*record->sweep)
        return dt_fail(err, DT_ENOTFOUND, "`dtrain runs`, and then name the sweep's run",
                       "that run is no sweep of this laptop's");
    const Dt__StoredSweep *book = book_load(pool, record->sweep, err);
    if (!book)
        return -1;
    if (!trial_name_parse(args->trial, &number) || !book_find_trial(book, number))
        return dt_fail(err, DT_ENOTFOUND, NULL, "run %s has no trial '%s'", record->id,
                       args->trial);
    if (!book_load_trial(pool, record->sweep, number)->n_turns)
        say("nothing of %s has reached this laptop yet", trial_name(pool, number));
    struct printer *printer = open_printer(args, false);
    trial_print_log(record->sweep, number, printer);
    return !printer_close(printer);
}

static int logs(struct args *args, struct dt_err *err)
{
    if (check_flags(args, err) < 0)
        return -1;
    if (args->trial)
        return logs_of_trial(args, err);
    AUTO(cluster_close) struct cluster cluster = {0};
    struct job_search search = {.deadline = args->follow ? NEVER : 0, .is_hurried = true};
    const struct run *past_run = args->run.is_finished ? &args->run : NULL;
    if (past_run) {
        cluster.name = past_run->cluster;
        search.has_no_nodes = true;
        dt_err_set(err, DT_ENOTFOUND, NULL, "this laptop has no log of run %s", past_run->id);
    }
    bool is_found = !past_run && find_jobs_once_launched(args, &cluster, &search, err) == 0;
    struct nodes nodes = search.nodes;
    struct cluster_jobs jobs = search.jobs;
    if (is_found) {
        if (check_rank(nodes, args->rank, err) < 0)
            return -1;
        jobs_excuse_replaced(jobs, nodes);
        for (size_t i = 0; i < jobs.count; i++)
            jobs.items[i].is_partial = nodes.count < cluster.nodes.count;
    } else if (!search.has_no_nodes || !find_archived_job(&cluster, past_run, &jobs)) {
        return -1;
    }
    for (size_t i = 0; i < nodes.count; i++)
        nodes.items[i]->hurried = false;

    Dt__LogRequest request = DT__LOG_REQUEST__INIT;
    request.until = args->follow ? DT__LOG_UNTIL__UNTIL_ENDED : DT__LOG_UNTIL__UNTIL_NOW;
    request.tail_lines = args->tail < 0 ? 0 : (uint64_t)args->tail + 1;
    if (args->rank >= 0) {
        request.selection = DT__LOG_SELECTION__LOG_ONE_RANK;
        request.rank = (uint32_t)MIN(args->rank, INT32_MAX);
    }
    struct printer *printer = open_printer(args, jobs.count > 1);
    log_feed_follow(args->follow && args->settings.node == EVERY_NODE && nodes.count ? &cluster
                                                                                     : NULL,
                    jobs, &request, NEVER, printer, err);
    if (!printer_close(printer))
        return 1;
    return nodes_report(nodes, err) < 0 ? dt_wrap(err, "the log is incomplete") : 0;
}

static const struct option_spec flags[] = {
    {"follow", 'f', OPTION_SWITCH, ARG(follow), NULL, "keep printing until the job ends"},
    {"rank", 0, OPTION_COUNT, ARG(rank), "R", "only this rank"},
    {"tail", 0, OPTION_COUNT, ARG(tail), "N", "start with the last N lines"},
    {"trial", 0, OPTION_TEXT, ARG(trial), "N", "only this trial of a sweep"},
    {"raw", 0, OPTION_SWITCH, ARG(raw), NULL, "the workers' bytes as they were written"},
    {0},
};

const struct command logs_command = {
    .name = "logs",
    .operands = "[RUN]",
    .most_words = 1,
    .takes_run = true,
    .summary = "print or follow the workers' output",
    .example = "dtrain logs -f --rank 0",
    .settings = {.names = "node json job"},
    .flags = {flags},
    .run = logs,
    .at_platform = logs_at_platform,
};
