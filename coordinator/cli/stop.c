#include "coordinator/cli/command.h"
#include "coordinator/cli/platform/platform.h"
#include "coordinator/status/report.h"

static int stop(struct args *args, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct nodes nodes;
    if (open_nodes(args, REINSTALL_IF_KNOWN, &cluster, &nodes, err) < 0)
        return -1;
    jobs_stop(nodes, args->grace_ms);
    struct cluster_jobs jobs = jobs_gather(&cluster.pool, nodes);
    jobs_excuse_replaced(jobs, nodes);
    if (args->json)
        print_jobs_json(jobs);
    else
        print_jobs(stdout, jobs);
    if (nodes_report(nodes, err) < 0)
        return -1;
    if (jobs.count == 0 && !args->json)
        puts("nothing has been deployed");
    return 0;
}

static const struct option_spec flags[] = {
    {"grace", 0, OPTION_DURATION, ARG(grace_ms), "DURATION",
     "between TERM and KILL; default: as deployed"},
    {"node", 0, OPTION_COUNT, ARG(node), "I", "only the job that this node is in"},
    JSON_FLAG,
    {0},
};

const struct command stop_command = {
    .name = "stop",
    .operands = "",
    .summary = "end the job and keep the machines",
    .example = "dtrain stop --grace 2m",
    .flags = {flags},
    .run = stop,
    .at_platform = platform_stop,
};
