#include "coordinator/start/launch.h"
#include "common/io.h"
#include "coordinator/cli/commands/supervise.h"
#include "coordinator/cli/platform/platform.h"
#include "coordinator/start/containers.h"
#include "coordinator/start/try_here.h"
#include "coordinator/ui/outlet.h"

static int launch(struct args *args, struct dt_err *err)
{
    if (args->settings.try_first && try_job_here(&args->settings, err) < 0)
        return -1;
    if (args->settings.backend)
        return launch_in_containers(&args->pool, &args->settings, err);
    outlet_open();
    AUTO(io_close) int lock = -1;
    struct supervision supervision = {.run = &(struct run){0}};
    int result =
        launch_set_out(&args->pool, &args->settings, &args->sources.file, &supervision, &lock, err);
    if (result < 0 && supervision.provider)
        return say_what_still_bills(args->settings.cluster, supervision.provider, result, err);
    return result <= 0 ? result : supervise_as_asked(args, supervision, &lock, err);
}

const struct command launch_command = {
    .name = "launch",
    .operands = "[QUERY | ID... | HOST...] (--script FILE [-- ARGS] | -- COMMAND...)",
    .summary = "rent, train, replace lost nodes, fetch and destroy",
    .example = "dtrain launch -n 4 --gpu RTX_4090 --spot --budget 20 --script train.py",
    .details = "At a platform it submits the job, follows it and fetches its results.",
    .settings = {JOB_SETTINGS | LAUNCH_SETTINGS | OFFER_SETTINGS | PLACEMENT_SETTINGS,
                 .names = "dry-run yes json"},
    .most_words = SIZE_MAX,
    .takes_command = true,
    .takes_file = true,
    .rents = true,
    .run = launch,
    .at_platform = platform_launch,
};
