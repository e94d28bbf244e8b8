#include "coordinator/start/deploy.h"
#include "common/text.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/job/job_spec.h"
#include "coordinator/logs/feed.h"
#include "coordinator/status/report.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

static bool any_failed_to_start(struct cluster_jobs jobs)
{
    for (size_t i = 0; i < jobs.count; i++) {
        const Dt__JobStatus *status = jobs.items[i].status;
        bool never_ran = status->attempt == 0 ||
                         (status->cause && status->cause->kind == DT__FAILURE_KIND__FAILURE_EXEC);
        if (status->state >= DT__JOB_STATE__JOB_STOPPING && never_ran)
            return true;
    }
    return false;
}

static struct cluster_jobs follow(struct pool *pool, struct nodes nodes, Dt__LogSelection selection,
                                  Dt__LogUntil until)
{
    Dt__LogRequest request = DT__LOG_REQUEST__INIT;
    request.selection = selection;
    request.rank = UINT32_MAX;
    request.until = until;
    struct printer *printer =
        printer_new((struct printer_settings){.output = stderr, .notes = stderr});
    log_feed_run(jobs_gather(pool, nodes), &request, NEVER, printer, &(struct dt_err){0});
    printer_close(printer);
    nodes_survey(nodes, false);
    return jobs_gather(pool, nodes);
}

/* Shows setup's output and the barrier's news until the workers have started. */
static int see_it_start(struct args *args, struct nodes nodes, struct dt_err *err)
{
    struct cluster_jobs jobs =
        follow(&args->pool, nodes, DT__LOG_SELECTION__LOG_NO_WORKERS, DT__LOG_UNTIL__UNTIL_STARTED);
    bool failed = any_failed_to_start(jobs);
    if (failed && jobs.count == 1) /* showing nothing more, until it has wound down */
        jobs =
            follow(&args->pool, nodes, DT__LOG_SELECTION__LOG_ONE_RANK, DT__LOG_UNTIL__UNTIL_ENDED);
    if (args->settings.json)
        print_jobs_json(jobs);
    if (failed) {
        print_jobs(stderr, jobs);
        return 1;
    }
    if (nodes_report(nodes, err) < 0 || jobs.count == 0)
        return jobs.count ? -1 : 1;
    if (!args->settings.json)
        printf("job %s has started on %zu node%s\n", jobs.items[0].status->id, nodes.count,
               text_plural(nodes.count));
    say("`dtrain logs -f` follows it, and `dtrain wait` waits for its end");
    return 0;
}

static int deploy(struct args *args, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct nodes nodes;
    if ((!args->settings.replace && job_check_has_command(&args->settings, err) < 0) ||
        open_cluster(args, TO_USE, &cluster, err) < 0 ||
        deploy_job(&args->pool, &args->sources, &args->settings, &cluster, &nodes, err) < 0)
        return -1;
    return see_it_start(args, nodes, err);
}

const struct command deploy_command = {
    .name = "deploy",
    .operands = "(--script FILE [-- ARGS] | -- COMMAND...)",
    .summary = "copy the code to the nodes and start the workers",
    .example = "dtrain deploy --script train.py -- --steps 200",
    .details = "It waits for the nodes first, and returns once the workers have started.",
    .settings = {JOB_SETTINGS, .names = "replace independent boot-timeout node yes json"},
    .usual = "script replace setup data env secret nproc-per-node",
    .takes_command = true,
    .takes_file = true,
    .run = deploy,
};
