#include "coordinator/cli/platform/platform.h"
#include "coordinator/platforms/registry.h"

static int refuse_machines(struct args *args, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    if (open_cluster(args, TO_USE, &cluster, err) < 0)
        return -1;
    return dt_fail(err, DT_EUSAGE,
                   pool_printf(&args->pool, "`dtrain status --all`, or --provider %s",
                               platform_names(&args->pool, NULL, "|")),
                   "%s has machines, and keeps no list of jobs", cluster.asked_for);
}

const struct command jobs_command = {
    .name = "jobs",
    .operands = "",
    .summary = "list dtrain's jobs at Slurm, Ray, Kubernetes, Vertex AI or OCI",
    .example = "dtrain jobs --provider slurm --host me@login",
    .settings = {.names = "json job"},
    .run = refuse_machines,
    .at_platform = platform_list_jobs,
};
