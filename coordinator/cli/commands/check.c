#include "coordinator/check/check.h"

#include "coordinator/cli/shared/command.h"
#include "coordinator/job/job_spec.h"
#include "coordinator/start/forecast.h"

static int check_cluster(struct args *args, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    double parameters;
    if (forecast_read_params(&args->settings, &parameters, err) < 0)
        return -1;
    Dt__JobSpec *draft = job_spec_for_check(pool, &args->settings, err);
    AUTO(cluster_close) struct cluster cluster = {0};
    struct nodes nodes, answering = {0};
    if (!draft || open_nodes_once_up(args, UPGRADE_IF_IDLE, &cluster, &nodes, err) < 0)
        return -1;
    nodes_survey(nodes, false);
    struct check check = {.pool = pool, .thorough = true};
    for (size_t i = 0; i < nodes.count; i++) {
        if (nodes.items[i]->failed)
            check_add_concern(&check, SEVERITY_BAD, nodes.items[i], "%s", nodes.items[i]->err.msg);
        else
            nodes_add(pool, &answering, nodes.items[i]);
    }
    if (answering.count == 0)
        return nodes_report(nodes, err);

    check.party = job_spec_for(pool, draft, answering);
    if (check_run(&check, answering, err) < 0)
        return -1;
    check_judge(&check);
    struct estimate estimate = check_estimate(&check, parameters);
    (args->settings.json ? check_print_json : check_print)(&check, parameters ? &estimate : NULL);
    return check_passed(&check) ? 0 : 1;
}

const struct command check_command = {
    .name = "check",
    .operands = "",
    .summary = "test the nodes, their links and NCCL",
    .example = "dtrain check --params 124M",
    .details = "It names any node that is bad or slow.",
    .settings = {.names = "env mesh mesh-encrypt node params json"},
    .run = check_cluster,
};
