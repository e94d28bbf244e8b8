#include "common/text.h"
#include "common/units.h"
#include "coordinator/cli/commands/launch.h"
#include "coordinator/cli/commands/supervise.h"
#include "coordinator/platforms/registry.h"
#include "coordinator/runs/record.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

/* Those that name one offer have long gone. */
static void drop_offer_ids(struct settings *settings)
{
    size_t kept = 0;
    for (size_t i = 0; i < settings->names.count; i++)
        if (!parse_count(settings->names.items[i], &(int64_t){0}))
            settings->names.items[kept++] = settings->names.items[i];
    if (!kept && settings->names.count && !settings->given.nodes)
        SETTINGS_GIVE(
            settings, nodes,
            ((struct count_range){(int64_t)settings->names.count, (int64_t)settings->names.count}));
    settings->names.count = kept;
}

static int take_settings(struct args *args, const Dt__StoredRun *record, struct dt_err *err)
{
    struct sources *sources = &args->sources;
    struct settings *settings = &args->settings;
    sources->typed = *settings;
    sources->typed.names = (struct strings){0};
    if (record_settings(&args->pool, record, &sources->file, err) < 0)
        return -1;
    drop_offer_ids(&sources->file);
    *settings = sources_merge(&args->pool, sources);
    sources->file = settings_defaults(&args->pool, NULL);
    settings->provider = settings->provider ? settings->provider : record->provider;
    settings->name = settings->name || !*record->name ? settings->name : record->name;
    if (!text_equal(settings->provider, record->provider))
        settings->names = (struct strings){0};
    return 0;
}

static int resume(struct args *args, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    if (!args->operands.words.count)
        return dt_fail(err, DT_EUSAGE, "`dtrain runs` lists them", "name the run to resume");
    const Dt__StoredRun *record =
        record_find(pool, args->operands.words.items[0], NAMED_IN_PART, err);
    if (!record)
        return -1;
    if (*record->state)
        return dt_fail(err, DT_EUNSUPPORTED, "the same `dtrain launch` with --checkpoint-store",
                       "run %s was at %s, so this laptop has no copy of its saves", record->id,
                       record->provider);
    int is_alive = run_is_alive(pool, record, err);
    if (is_alive)
        return is_alive < 0 ? -1 : supervise_run(args, record, err);
    struct run run = run_of_record(pool, record);
    const Dt__JobStatus *outcome = run_load_outcome(&run);
    if (outcome && outcome->state == DT__JOB_STATE__JOB_SUCCEEDED)
        return dt_fail(err, DT_ESTATE, NULL, "run %s has succeeded, and its results are in %s",
                       record->id, record->folder);
    if (!file_exists(record_path(pool, record->id, RUN_CODE)))
        return dt_fail(err, DT_ENOTFOUND, "`dtrain runs`",
                       "run %s has nothing to go on from, as a later run has finished its work",
                       record->id);
    if (take_settings(args, record, err) < 0)
        return -1;
    struct agenda agenda = {.key = record->sweep};
    return launch_and_supervise(
        args, (struct launch){.resumed = record, .agenda = *record->sweep ? &agenda : NULL}, err);
}

const struct command resume_command = {
    .name = "resume",
    .operands = "RUN [-- ARGS]",
    .summary = "go on from a run's last save, with its code and settings",
    .example = "dtrain resume baseline --budget 10",
    .details = "A flag that is given replaces the run's own. The budget counts from zero.",
    .settings = {JOB_SETTINGS | LAUNCH_SETTINGS | OFFER_SETTINGS, .names = "dry-run yes json",
                 .except = "script module workdir fresh resume resume-from backend try"},
    .most_words = 1,
    .usual = "budget max-hours nodes resume-args detach",
    .takes_command = true,
    .rents = true,
    .run = resume,
};
