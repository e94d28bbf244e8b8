#include "coordinator/cli/commands/supervise.h"
#include "coordinator/cli/platform/platform.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/status/report.h"
#include "coordinator/ui/say.h"

/* While the machines boot, only the supervisor has the job. */
static bool stop_unbegun(const struct args *args, const struct cluster *cluster)
{
    if (!cluster->name || args->settings.given.node || !run_ask_to_stop(cluster->name))
        return false;
    say("no node has the job yet, so its supervisor gives the machines back");
    if (args->settings.json)
        print_jobs_json((struct cluster_jobs){0});
    return true;
}

static int stop(struct args *args, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct nodes nodes;
    if (args->run.is_finished) {
        say("run %s has ended already", args->run.id);
        if (args->settings.json)
            print_jobs_json((struct cluster_jobs){0});
        return 0;
    }
    const Dt__StoredRun *latest = latest_run_record(args);
    if (latest && unfinished_sweep(&args->pool, latest->cluster) && !args->settings.given.node &&
        !run_has_supervisor(latest->cluster)) {
        if (args->settings.json)
            print_jobs_json((struct cluster_jobs){0});
        return wind_up_sweep(args, latest, err);
    }
    if (open_nodes(args, REINSTALL_IF_KNOWN, &cluster, &nodes, err) < 0)
        return err->code == DT_ENOTFOUND && stop_unbegun(args, &cluster) ? 0 : -1;
    jobs_stop(nodes, args->settings.given.grace_ms ? args->settings.grace_ms : -1);
    struct cluster_jobs jobs = jobs_gather(&cluster.pool, nodes);
    if (jobs.count == 0 && stop_unbegun(args, &cluster))
        return 0;
    jobs_excuse_replaced(jobs, nodes);
    if (args->settings.json)
        print_jobs_json(jobs);
    else
        print_jobs(stdout, jobs);
    if (nodes_report(nodes, err) < 0)
        return -1;
    if (jobs.count == 0 && !args->settings.json)
        puts("nothing has been deployed");
    /* The laptop may be shut next, or the run resumed, so its results and its bill come first. */
    if (jobs.count && !args->settings.given.node && run_has_supervisor(cluster.name))
        await_end_of_run(cluster.name, NEVER);
    return 0;
}

const struct command stop_command = {
    .name = "stop",
    .operands = "[RUN]",
    .most_words = 1,
    .takes_run = true,
    .summary = "end the job; only its supervisor, if it has one, gives up the machines",
    .example = "dtrain stop --grace 2m",
    .details = "If a supervisor has the job, it fetches the results and destroys the machines.",
    .settings = {.names = "grace node json job"},
    .run = stop,
    .at_platform = platform_stop,
};
