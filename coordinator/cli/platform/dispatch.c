/* Whether a command is for machines or for a platform. */
#include "coordinator/cli/platform/platform.h"

#include "common/env.h"
#include "coordinator/submit/submit.h"

const struct option_spec venue_flags[] = {
    {"host", 0, OPTION_TEXT, ARG(venue.host), "[USER@]HOST", "slurm, ray: the head, over SSH"},
    {"shared", 0, OPTION_TEXT, ARG(venue.shared), "DIR", "slurm, ray: a folder that all nodes see"},
    {"address", 0, OPTION_TEXT, ARG(venue.address), "URL", "ray: its dashboard"},
    {"project", 0, OPTION_TEXT, ARG(venue.project), "ID", "vertex, oci"},
    {"compartment", 0, OPTION_TEXT, ARG(venue.compartment), "OCID", "oci"},
    OCI_ACCOUNT_FLAGS,
    {0},
};

const struct option_spec later_venue_flags[] = {
    {"region", 0, OPTION_TEXT, ARG(want.region), "NAME", "vertex, oci"},
    {"ssh-key", 0, OPTION_TEXT, ARG(want.ssh_key), "FILE", "slurm, ray: for --host"},
    {"job", 0, OPTION_TEXT, ARG(job), "ID", "one from `dtrain jobs`; default: the latest"},
    {0},
};

static bool names_a_platform(const struct args *args)
{
    const struct venue *venue = &args->venue;
    const struct placement *place = &args->placement;
    return args->job || venue->host || venue->shared || venue->address || venue->project ||
           venue->compartment || place->partition || place->account || place->time ||
           place->sbatch.count || place->machine_type || place->service_account || place->subnet ||
           place->log_group || place->results_store || place->flex_start || place->reservation;
}

int platform_dispatch(const struct command *command, struct args *args, struct dt_err *err)
{
    const struct job_provider_ops *ops =
        args->all || args->backend
            ? NULL
            : cluster_find_platform(args->cluster, args->provider,
                                    command == &launch_command ? TO_RENT : TO_USE);
    struct venue given = args->venue;
    /* Or a forgotten --provider would rent machines. */
    if (!ops && !args->backend && !args->provider && !env_own("DTRAIN_PROVIDER") &&
        names_a_platform(args))
        return dt_fail(err, DT_EUSAGE, "--provider slurm|ray|vertex|oci",
                       "some of these flags are for a platform, and no provider was named");
    if (!ops)
        return command->run(args, err);
    struct job_provider provider;
    given.region = args->want.region;
    given.ssh_key = args->want.ssh_key;
    if (job_provider_open(&provider, ops, &args->pool, args->cluster, given, err) < 0)
        return -1;
    return command->at_platform(args, &provider, err);
}
