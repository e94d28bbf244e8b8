#include "coordinator/cli/platform/platform.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/status/report.h"

static int stop(struct args *args, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct nodes nodes;
    if (open_nodes(args, REINSTALL_IF_KNOWN, &cluster, &nodes, err) < 0)
        return -1;
    jobs_stop(nodes, args->settings.given.grace_ms ? args->settings.grace_ms : -1);
    struct cluster_jobs jobs = jobs_gather(&cluster.pool, nodes);
    jobs_excuse_replaced(jobs, nodes);
    if (args->settings.json)
        print_jobs_json(jobs);
    else
        print_jobs(stdout, jobs);
    if (nodes_report(nodes, err) < 0)
        return -1;
    if (jobs.count == 0 && !args->settings.json)
        puts("nothing has been deployed");
    return 0;
}

const struct command stop_command = {
    .name = "stop",
    .operands = "",
    .summary = "end the job and keep the machines",
    .example = "dtrain stop --grace 2m",
    .settings = {.names = "grace node json job"},
    .run = stop,
    .at_platform = platform_stop,
};
