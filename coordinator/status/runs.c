#include "coordinator/status/runs.h"

#include <math.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/machine/policy.h"
#include "coordinator/runs/run.h"
#include "coordinator/ui/say.h"
#include "coordinator/ui/table.h"

#define UNWATCHED "unknown"

static void add_up(struct run_summary *summary, const struct ledger *ledger)
{
    summary->rent = summary->disk = summary->traffic = 0;
    for (size_t i = 0; i < ledger->pages->n_bills; i++) {
        summary->rent += ledger->pages->bills[i]->rent;
        summary->disk += ledger->pages->bills[i]->disk;
        summary->traffic += ledger->pages->bills[i]->traffic;
    }
    for (size_t i = 0; i < ledger->pages->n_events; i++)
        summary->active_ms = MAX(summary->active_ms, ledger->pages->events[i]->time_ms);
}

static void open_ledger(const struct run *run, struct ledger *ledger)
{
    struct dt_err err;
    if (ledger_open(ledger, run_path(run->pool, run, RUN_LEDGER), run->id, &err) < 0)
        say_warning("the cost of run %s is not known: %s", run->id, err.msg);
}

static const char *state_of(const Dt__JobStatus *status)
{
    bool has_begun = status && (!status->standby || status->state == DT__JOB_STATE__JOB_RUNNING ||
                                job_state_is_final(status->state));
    return has_begun ? job_state_name(status->state) : "preparing";
}

static struct run_summary recall(struct pool *pool, const Dt__StoredRun *record)
{
    struct run_summary summary = {record, record->state,      NULL, NAN, NAN,
                                  NAN,    record->started_ms, false};
    if (*record->state) /* nobody on the laptop watches over it */
        return summary;
    struct run run = run_of_record(pool, record);
    const Dt__JobStatus *outcome = run_load_outcome(&run);
    const Dt__JobStatus *status = outcome ? outcome : run_load_status(&run);
    AUTO(ledger_close) struct ledger ledger;
    open_ledger(&run, &ledger);
    add_up(&summary, &ledger);
    summary.progress = status ? status->progress : NULL;
    summary.state = state_of(status);
    if (outcome && job_state_is_final(outcome->state))
        return summary;
    if (run.is_finished) {
        summary.state = "stopped";
        return summary;
    }
    summary.active_ms = clock_wall_ms();
    summary.is_unwatched = !run_has_supervisor(run.cluster);
    summary.state = summary.is_unwatched ? UNWATCHED : summary.state;
    return summary;
}

struct run_summaries runs_recall(struct pool *pool)
{
    struct run_records records = records_list(pool);
    struct run_summaries runs = {0};
    for (size_t i = 0; i < records.count; i++)
        POOL_APPEND(pool, runs.items, runs.count, recall(pool, records.items[i]));
    return runs;
}

static int ask_nodes(struct pool *pool, struct run_summary *summary, struct dt_err *err)
{
    const Dt__StoredRun *record = summary->record;
    AUTO(cluster_close) struct cluster cluster = {0};
    if (cluster_open(&cluster, record->cluster, record->provider, TO_USE, err) < 0 ||
        cluster_list(&cluster, ONLY_LOOK, err) < 0)
        return -1;
    struct run run = run_of_record(pool, record);
    AUTO(ledger_close) struct ledger ledger;
    open_ledger(&run, &ledger);
    nodes_hurry(cluster.nodes);
    nodes_read_ledgers(cluster.nodes);
    bool any_runs = false;
    for (size_t i = 0; i < cluster.nodes.count; i++) {
        ledger_merge(&ledger, cluster.nodes.items[i]->ledger);
        any_runs |= cluster.nodes.items[i]->machine.state != MACHINE_STOPPED;
    }
    add_up(summary, &ledger);
    const struct cluster_job *job = jobs_foremost(jobs_gather(&cluster.pool, cluster.nodes));
    if (job && text_equal(job->status->run_id, record->id)) {
        summary->state = state_of(job->status);
        if (job->status->progress)
            summary->progress = message_copy(pool, job->status->progress);
    } else if (!any_runs) {
        summary->state = cluster.nodes.count ? "paused" : "lost";
    }
    return 0;
}

static bool is_known(const struct run_summaries *runs, const char *id)
{
    for (size_t i = 0; i < runs->count; i++)
        if (text_equal(runs->items[i].record->id, id))
            return true;
    return false;
}

/* A launched machine's tag begins with its run's id. */
static void add_from_listing(struct pool *pool, const struct provider_ops *ops,
                             struct run_summaries *runs)
{
    struct provider provider = {.ops = ops, .pool = pool};
    struct machines machines = {0};
    struct dt_err err;
    if (ops->list(&provider, &machines, &err) < 0)
        say_warning("other laptops' runs at %s are not shown: %s", ops->name, err.msg);
    for (const struct machine *one = machines.items; one < machines.items + machines.count; one++) {
        if (!one->cluster || !machine_was_launched(one))
            continue;
        Dt__StoredRun *record = record_new(pool, pool_copy(pool, one->tag, strcspn(one->tag, "-")));
        record->cluster = (char *)one->cluster;
        record->provider = (char *)ops->name;
        record->started_ms = 0;
        if (text_is_name(record->id, 64) && !is_known(runs, record->id))
            POOL_APPEND(pool, runs->items, runs->count,
                        ((struct run_summary){record, UNWATCHED, NULL, NAN, NAN, NAN,
                                              clock_wall_ms(), true}));
    }
}

static void add_elsewhere(struct pool *pool, struct run_summaries *runs)
{
    for (const struct provider_ops *const *ops = all_providers; *ops; ops++)
        if ((*ops)->bills && provider_is_set_up(*ops))
            add_from_listing(pool, *ops, runs);
}

void runs_ask_providers(struct pool *pool, struct run_summaries *runs)
{
    add_elsewhere(pool, runs);
    for (size_t i = 0; i < runs->count; i++) {
        struct dt_err err;
        if (runs->items[i].is_unwatched && ask_nodes(pool, &runs->items[i], &err) < 0)
            say_warning("run %s: %s", runs->items[i].record->id, err.msg);
    }
}

const Dt__StoredRun *runs_find_elsewhere(struct pool *pool, const char *id)
{
    struct run_summaries runs = {0};
    add_elsewhere(pool, &runs);
    for (size_t i = 0; i < runs.count; i++)
        if (text_equal(runs.items[i].record->id, id))
            return runs.items[i].record;
    return NULL;
}

double run_dollars(const struct run_summary *run)
{
    return run->rent + run->disk + run->traffic;
}

cJSON *runs_to_json(struct run_summaries runs)
{
    cJSON *all = cJSON_CreateArray();
    for (const struct run_summary *run = runs.items; run < runs.items + runs.count; run++) {
        const Dt__StoredRun *record = run->record;
        cJSON *json = json_add_object(all, NULL);
        json_add_text(json, "id", record->id);
        json_add_text(json, "name", record->name);
        json_add_text(json, "state", run->state);
        json_add_text(json, "command", record->command);
        json_add_text(json, "commit", record->commit);
        json_add_number(json, "started",
                        record->started_ms ? (double)record->started_ms / 1000 : NAN);
        json_add_number(json, "dollars", run_dollars(run));
        json_add_text(json, "folder", record->folder);
        json_add_text(json, "kind", *record->sweep ? "sweep" : "job");
        json_add_text(json, "job", record->job_id);
        json_add_text(json, "cluster", record->cluster);
        json_add_text(json, "provider", record->provider);
        json_add_text(json, "resumes", record->resumes);
        json_add_number(json, "step", progress_figure(run->progress, "step"));
        json_add_number(json, "loss", progress_figure(run->progress, "loss"));
        json_add_number(json, "val_loss", progress_figure(run->progress, "val_loss"));
    }
    return all;
}

static const char *format_age(struct pool *pool, int64_t started_ms)
{
    int64_t minutes = (clock_wall_ms() - started_ms) / MINUTES(1), hours = minutes / 60;
    if (!started_ms)
        return "-";
    if (hours >= 48)
        return pool_printf(pool, "%lldd", (long long)hours / 24);
    return pool_printf(pool, hours ? "%lldh" : "%lldm",
                       (long long)(hours ? hours : MAX(minutes, 0)));
}

void runs_print(struct run_summaries runs)
{
    AUTO(pool_free) struct pool pool = {0};
    struct table table = table_new(&pool, "RUN|NAME|STATE|AGE|STEP|LOSS|COST|WHERE|COMMAND");
    table.fit_last_column = true;
    for (const struct run_summary *run = runs.items; run < runs.items + runs.count; run++) {
        const Dt__StoredRun *record = run->record;
        double loss = progress_figure(run->progress, "loss"), dollars = run_dollars(run);
        bool is_usual = text_equal(record->cluster, "default");
        table_add(&table, "%s", record->id);
        table_add(&table, "%s", *record->name ? record->name : "-");
        table_add(&table, "%s", run->state);
        table_add(&table, "%s", format_age(&pool, record->started_ms));
        table_add(&table, "%s", figure(&pool, progress_figure(run->progress, "step"), 0, ""));
        table_add(&table, "%s",
                  run->progress && run->progress->has_loss ? pool_printf(&pool, "%.4g", loss)
                                                           : "-");
        table_add(&table, "%s%s", isnan(dollars) ? "" : "$", figure(&pool, dollars, 2, ""));
        table_add(&table, "%s%s%s", record->provider, is_usual ? "" : "/",
                  is_usual ? "" : record->cluster);
        table_add(&table, "%s%s", *record->sweep ? "sweep: " : "", record->command);
    }
    table_print(&table);
}
