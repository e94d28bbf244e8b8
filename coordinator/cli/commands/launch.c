#include "coordinator/cli/commands/launch.h"

#include "common/io.h"
#include "coordinator/cli/commands/supervise.h"
#include "coordinator/cli/platform/platform.h"
#include "coordinator/start/containers.h"
#include "coordinator/start/try_here.h"
#include "coordinator/sweep/report.h"
#include "coordinator/ui/outlet.h"
#include "lib/job/trial.h"

static int show_finished_sweep(const struct args *args, const struct agenda *agenda)
{
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_text(json, "folder", agenda->book->folder);
    int code = sweep_report(agenda->key, args->settings.json ? json : NULL);
    if (args->settings.json)
        json_print(json);
    else
        printf("results     %s\n", agenda->book->folder);
    return code;
}

/* A sweep's first trial stands for them all. */
static int try_first(struct args *args, const struct agenda *agenda, struct dt_err *err)
{
    struct settings settings = args->settings;
    if (agenda) {
        Dt__Trial first = DT__TRIAL__INIT;
        Dt__JobSpec filled = DT__JOB_SPEC__INIT;
        first.number = 1;
        first.params = agenda->rows.items[0].items;
        first.n_params = agenda->rows.items[0].count;
        filled.args = settings.args.items;
        filled.n_args = settings.args.count;
        filled.env = settings.env.items;
        filled.n_env = settings.env.count;
        trial_fill_in(&args->pool, &first, &filled);
        settings.args = (struct strings){filled.args, filled.n_args};
        settings.env = (struct strings){filled.env, filled.n_env};
    }
    return try_job_here(&settings, err);
}

int launch_and_supervise(struct args *args, struct launch launch, struct dt_err *err)
{
    if (args->settings.try_first && try_first(args, launch.agenda, err) < 0)
        return -1;
    outlet_open();
    AUTO(io_close) int lock = -1;
    struct supervision supervision = {.run = &(struct run){0}};
    launch.settings = &args->settings;
    launch.file = &args->sources.file;
    int outcome = launch_set_out(&args->pool, &launch, &supervision, &lock, err);
    if (outcome < 0 && supervision.provider)
        return say_what_still_bills(args->settings.cluster, supervision.provider, -1, err);
    if (launch.agenda && outcome == LAUNCH_HAS_NO_TRIALS_LEFT)
        return show_finished_sweep(args, launch.agenda);
    return outcome == LAUNCH_HAS_BEGUN ? supervise_as_asked(args, supervision, &lock, err)
                                       : outcome;
}

static int launch(struct args *args, struct dt_err *err)
{
    if (!args->settings.backend)
        return launch_and_supervise(args, (struct launch){0}, err);
    if (args->settings.try_first && try_job_here(&args->settings, err) < 0)
        return -1;
    return launch_in_containers(&args->pool, &args->settings, err);
}

const struct command launch_command = {
    .name = "launch",
    .operands = "[QUERY | ID... | HOST...] (--script FILE [-- ARGS] | -- COMMAND...)",
    .summary = "rent, train, replace lost nodes, fetch and destroy",
    .example = "dtrain launch --gpu RTX_4090 --spot --budget 10 --script train.py -- --lr 3e-4",
    .details = "At a platform it submits the job, follows it and fetches its results.",
    .settings = {JOB_SETTINGS | LAUNCH_SETTINGS | OFFER_SETTINGS | PLACEMENT_SETTINGS,
                 .names = "dry-run yes json"},
    .usual = "script gpu vram gpus nodes spot budget data secret resume-args output detach",
    .most_words = SIZE_MAX,
    .takes_command = true,
    .takes_file = true,
    .rents = true,
    .run = launch,
    .at_platform = platform_launch,
};
