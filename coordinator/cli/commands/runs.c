#include "coordinator/status/runs.h"
#include "common/text.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/platforms/registry.h"
#include "coordinator/submit/submit.h"
#include "coordinator/submit/survey.h"
#include "coordinator/sweep/book.h"
#include "coordinator/ui/say.h"

static bool has_ended(const char *state)
{
    return text_is_among(state, (const char *[]){"succeeded", "failed", "stopped", NULL});
}

static int ask_platform(struct pool *pool, struct run_summary *run, struct dt_err *err)
{
    Dt__StoredRun *record = (Dt__StoredRun *)run->record;
    struct settings settings = settings_defaults(pool, NULL);
    struct platform platform;
    struct platform_job job;
    settings.cluster = record->cluster;
    if (platform_open(&platform, platform_find(record->provider), pool, &settings, err) < 0 ||
        platform_job_find(&platform, record->job_id, &job, err) < 0)
        return -1;
    struct cluster_job seen = platform_job_survey(&platform, &job, EVERY_NODE);
    run->state = record->state = (char *)job_state_name(seen.state);
    run->progress = seen.status->progress;
    if (has_ended(record->state))
        record_save(record);
    return 0;
}

static int forget(struct args *args, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    const Dt__StoredRun *record = record_find(pool, args->forget, NAMED_IN_PART, err);
    if (!record)
        return -1;
    if (!run_of_record(pool, record).is_finished)
        return dt_fail(err, DT_ESTATE, pool_printf(pool, "`dtrain stop %s` first", record->id),
                       "run %s has not ended", record->id);
    struct run_records all = records_list(pool);
    size_t of_same_sweep = 0;
    for (size_t i = 0; i < all.count; i++)
        of_same_sweep += *record->sweep && text_equal(all.items[i]->sweep, record->sweep);
    if ((of_same_sweep == 1 && path_remove(book_folder(pool, record->sweep), err) < 0) ||
        path_remove(record_path(pool, record->id, ""), err) < 0)
        return -1;
    say("run %s is forgotten, and its results stay where they are", record->id);
    return 0;
}

static int list_runs(struct args *args, struct dt_err *err)
{
    if (home_check(err) < 0)
        return -1;
    if (args->forget)
        return forget(args, err);
    struct run_summaries runs = runs_recall(&args->pool);
    runs_ask_providers(&args->pool, &runs);
    for (struct run_summary *run = runs.items; run < runs.items + runs.count; run++)
        if (platform_find(run->record->provider) && !has_ended(run->state) &&
            ask_platform(&args->pool, run, err) < 0)
            say_warning("run %s: %s", run->record->id, err->msg);
    AUTO(json_free) cJSON *json = runs_to_json(runs);
    if (args->settings.json)
        json_print(json);
    else if (runs.count)
        runs_print(runs);
    else
        say("there are no runs yet; `dtrain launch` starts one");
    return 0;
}

static const struct option_spec flags[] = {
    {"forget", 0, OPTION_TEXT, ARG(forget), "RUN",
     "delete its logs and its copy of code and saves"},
    {0},
};

const struct command runs_command = {
    .name = "runs",
    .operands = "",
    .summary = "list the runs of every cluster and provider",
    .example = "dtrain runs",
    .settings = {.names = "json"},
    .flags = {flags},
    .run = list_runs,
};
