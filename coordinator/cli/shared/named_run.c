/* The run that a command's first word names. */
#include "coordinator/cli/shared/command.h"

#include <string.h>

#include "coordinator/status/runs.h"

int command_take_run(const struct command *command, struct args *args, struct dt_err *err)
{
    struct strings *words = &args->operands.words;
    if (!command->takes_run || !words->count)
        return 0;
    bool may_be_another_word = command->most_words > 1;
    const Dt__StoredRun *record = record_find(
        &args->pool, words->items[0], may_be_another_word ? NAMED_IN_FULL : NAMED_IN_PART, err);
    bool looks_like_an_id =
        strlen(words->items[0]) == 8 && strspn(words->items[0], "0123456789abcdef") == 8;
    if (!record && err->code == DT_ENOTFOUND && looks_like_an_id &&
        (record = runs_find_elsewhere(&args->pool, words->items[0])))
        args->run = (struct run){.id = record->id};
    else if (record)
        args->run = run_of_record(&args->pool, record);
    if (!record)
        return may_be_another_word && words->count < command->most_words ? 0 : -1;
    *words = (struct strings){words->items + 1, words->count - 1};
    args->record = record;
    args->settings.cluster = record->cluster;
    args->settings.provider = record->provider;
    if (*record->state)
        args->settings.job = record->job_id;
    if (*record->state && !command->at_platform)
        return dt_fail(err, DT_EUNSUPPORTED, NULL,
                       "run %s was at %s, where dtrain keeps no accounts", record->id,
                       record->provider);
    return 0;
}

const Dt__StoredRun *latest_run_record(struct args *args)
{
    struct run run;
    struct dt_err ignored; /* opening the cluster will say it */
    const char *cluster = cluster_choose_name(args->settings.cluster, &ignored);
    return cluster && run_load(&args->pool, cluster, &run, &ignored) == 0
               ? record_load(&args->pool, run.id)
               : NULL;
}

int run_is_alive(struct pool *pool, const Dt__StoredRun *record, struct dt_err *err)
{
    struct run run = run_of_record(pool, record);
    AUTO(cluster_close) struct cluster cluster = {0};
    if (run.is_finished)
        return 0;
    if (run_has_supervisor(run.cluster))
        return dt_fail(err, DT_ESTATE, pool_printf(pool, "`dtrain logs -f %s`", run.id),
                       "run %s is still going on", run.id);
    if (cluster_open(&cluster, record->cluster, record->provider, TO_USE, err) < 0 ||
        cluster_list(&cluster, ONLY_LOOK, err) < 0)
        return -1;
    if (!cluster.nodes.count)
        run_tidy(&run, true);
    return cluster.nodes.count > 0;
}
