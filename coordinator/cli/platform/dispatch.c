/* Whether a command is for machines or for a platform. */
#include "coordinator/cli/platform/platform.h"

#include "common/env.h"
#include "coordinator/platforms/registry.h"
#include "coordinator/submit/submit.h"

const struct option_spec target_flags[] = {
    {"host", 0, OPTION_TEXT, ARG(target.host), "[USER@]HOST", "slurm, ray: the head, over SSH"},
    {"shared", 0, OPTION_TEXT, ARG(target.shared), "DIR",
     "slurm, ray: a folder that all nodes see"},
    {"address", 0, OPTION_TEXT, ARG(target.address), "URL", "ray: its dashboard"},
    {"project", 0, OPTION_TEXT, ARG(target.project), "ID", "vertex, oci"},
    {"compartment", 0, OPTION_TEXT, ARG(target.compartment), "OCID", "oci"},
    OCI_ACCOUNT_FLAGS,
    {0},
};

const struct option_spec later_target_flags[] = {
    {"region", 0, OPTION_TEXT, ARG(requirements.region), "NAME", "vertex, oci"},
    {"ssh-key", 0, OPTION_TEXT, ARG(requirements.ssh_key), "FILE", "slurm, ray: for --host"},
    {"job", 0, OPTION_TEXT, ARG(job), "ID", "one from `dtrain jobs`; default: the latest"},
    {0},
};

static bool names_a_platform(const struct args *args)
{
    const struct platform_target *target = &args->target;
    const struct placement *place = &args->placement;
    return args->job || target->host || target->shared || target->address || target->project ||
           target->compartment || place->partition || place->account || place->time ||
           place->sbatch.count || place->machine_type || place->service_account || place->subnet ||
           place->log_group || place->results_store || place->flex_start || place->reservation;
}

int platform_dispatch(const struct command *command, struct args *args, struct dt_err *err)
{
    const struct platform_ops *ops =
        args->all || args->backend
            ? NULL
            : platform_find(args->provider ? args->provider
                                           : cluster_usual_provider(
                                                 &args->pool, args->cluster,
                                                 command == &launch_command ? TO_RENT : TO_USE));
    struct platform_target given = args->target;
    /* Or a forgotten --provider would rent machines. */
    if (!ops && !args->backend && !args->provider && !env_own("DTRAIN_PROVIDER") &&
        names_a_platform(args))
        return dt_fail(err, DT_EUSAGE, "--provider slurm|ray|vertex|oci",
                       "some of these flags are for a platform, and no provider was named");
    if (!ops)
        return command->run(args, err);
    struct platform provider;
    given.region = args->requirements.region;
    given.ssh_key = args->requirements.ssh_key;
    if (platform_open(&provider, ops, &args->pool, args->cluster, given, err) < 0)
        return -1;
    return command->at_platform(args, &provider, err);
}
