/* `events` and `cost`: two views of the latest run's ledger. */
#include <math.h>
#include <time.h>

#include "common/text.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/runs/receipt.h"
#include "coordinator/runs/run.h"
#include "coordinator/status/report.h"
#include "coordinator/status/runs.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/say.h"

static int open_past_ledger(struct args *args, struct ledger *ledger, struct receipt *receipt,
                            struct dt_err *err)
{
    const Dt__StoredRun *record = args->record;
    const Dt__JobStatus *outcome = run_load_outcome(&args->run);
    *receipt = (struct receipt){
        record->id, record->job_id, outcome ? job_state_name(outcome->state) : "stopped",
        file_exists(record->folder) ? record->folder : NULL, .budget = record->budget};
    return ledger_open(ledger, run_path(&args->pool, &args->run, RUN_LEDGER), record->id, err);
}

/* The nodes' copies and the laptop's together. The laptop's serves alone once they are gone. */
static int open_ledger(struct args *args, struct ledger *ledger, struct receipt *receipt,
                       struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct run run;
    if (args->run.is_finished)
        return open_past_ledger(args, ledger, receipt, err);
    if (open_cluster(args, TO_USE, &cluster, err) < 0)
        return -1;
    bool has_run = run_load(&args->pool, cluster.name, &run, err) == 0;
    if (!has_run && err->code != DT_ENOTFOUND)
        return -1;
    if (cluster_list(&cluster, ONLY_LOOK, err) < 0) {
        if (!has_run)
            return -1;
        say_warning("%s; showing what this laptop knows", err->msg);
    }
    nodes_hurry(cluster.nodes);
    nodes_read_ledgers(cluster.nodes);
    const struct cluster_job *job = jobs_foremost(jobs_gather(&cluster.pool, cluster.nodes));
    const char *run_id = job && *job->status->run_id ? job->status->run_id
                         : has_run                   ? run.id
                                                     : NULL;
    if (!run_id)
        return dt_fail(err, DT_ENOTFOUND, NULL, "no job of cluster '%s' is known", cluster.name);
    if (ledger_open(ledger, run_path(&args->pool, &run, RUN_LEDGER), run_id, err) < 0)
        return -1;
    const Dt__JobStatus *status = job ? job->status : run_load_outcome(&run);
    receipt->run_id = pool_string(&args->pool, run_id);
    receipt->job_id = status ? pool_string(&args->pool, status->id) : NULL;
    receipt->budget = status ? status->budget : 0;
    receipt->state = status ? job_state_name(job ? job->state : status->state) : NULL;
    for (size_t i = 0; i < cluster.nodes.count; i++) {
        const struct node *node = cluster.nodes.items[i];
        ledger_merge(ledger, node->ledger);
        if (node->machine.state == MACHINE_STOPPED) {
            receipt->stopped_nodes++;
            receipt->stopped_price_per_day += 24 * node->machine.price_per_hour;
        }
    }
    return 0;
}

static int show_events(struct args *args, struct dt_err *err)
{
    AUTO(ledger_close) struct ledger ledger = {0};
    if (open_ledger(args, &ledger, &(struct receipt){0}, err) < 0)
        return -1;
    AUTO(json_free) cJSON *json = cJSON_CreateArray();
    Dt__Event **events = ledger_timeline(&ledger, &args->pool);
    for (size_t i = 0; i < ledger.pages->n_events; i++) {
        time_t seconds = (time_t)(events[i]->time_ms / 1000);
        struct tm local;
        char when[32] = "";
        if (localtime_r(&seconds, &local))
            strftime(when, sizeof when, "%b %e %H:%M:%S", &local);
        add_event_json(json, events[i]);
        if (!args->settings.json)
            printf("%s  %s\n", when,
                   text_printable(&args->pool, hints_name_cluster(&args->pool, events[i]->text)));
    }
    if (args->settings.json)
        json_print(json);
    return 0;
}

static int show_total(struct args *args, struct dt_err *err)
{
    if (args->record)
        return dt_fail(err, DT_EUSAGE, NULL, "give a run or --since, and not both");
    if (home_check(err) < 0)
        return -1;
    struct run_summaries all = runs_recall(&args->pool), recent = {0};
    struct run_summary sum = {0};
    size_t unknown = 0;
    runs_ask_providers(&args->pool, &all);
    for (const struct run_summary *run = all.items; run < all.items + all.count; run++) {
        if (run->active_ms < clock_wall_ms() - args->since_ms)
            continue;
        POOL_APPEND(&args->pool, recent.items, recent.count, *run);
        unknown += isnan(run_dollars(run)) != 0;
        sum.rent += fmax(run->rent, 0);
        sum.disk += fmax(run->disk, 0);
        sum.traffic += fmax(run->traffic, 0);
    }
    if (unknown)
        say_warning("the cost of %zu run%s is not known, and is not counted", unknown,
                    text_plural(unknown));
    if (!args->settings.json) {
        if (recent.count)
            runs_print(recent);
        printf("%s%zu run%s: $%.2f, of which rent $%.2f, disk $%.2f and traffic $%.2f\n",
               recent.count ? "\n" : "", recent.count, text_plural(recent.count), run_dollars(&sum),
               sum.rent, sum.disk, sum.traffic);
        return 0;
    }
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    cJSON *dollars = json_add_object(json, "dollars");
    json_add_number(dollars, "total", run_dollars(&sum));
    json_add_number(dollars, "rent", sum.rent);
    json_add_number(dollars, "disk", sum.disk);
    json_add_number(dollars, "traffic", sum.traffic);
    cJSON_AddItemToObject(json, "runs", runs_to_json(recent));
    json_print(json);
    return 0;
}

static int show_cost(struct args *args, struct dt_err *err)
{
    if (args->since_ms >= 0)
        return show_total(args, err);
    AUTO(ledger_close) struct ledger ledger = {0};
    struct receipt receipt = {0};
    if (open_ledger(args, &ledger, &receipt, err) < 0)
        return -1;
    const Dt__StoredRun *record = record_load(&args->pool, receipt.run_id);
    receipt.is_sweep = record && *record->sweep;
    receipt_print(&receipt, &ledger, args->settings.json);
    return 0;
}

const struct command events_command = {
    .name = "events",
    .operands = "[RUN]",
    .most_words = 1,
    .takes_run = true,
    .summary = "show the job's timeline",
    .example = "dtrain events",
    .settings = {.names = "json"},
    .run = show_events,
};

static const struct option_spec cost_flags[] = {
    {"since", 0, OPTION_DURATION, ARG(since_ms), "DURATION", "add up the runs of that time, as 7d"},
    {0},
};

const struct command cost_command = {
    .name = "cost",
    .operands = "[RUN]",
    .most_words = 1,
    .takes_run = true,
    .summary = "show what the job has cost, and where its time went",
    .example = "dtrain cost",
    .settings = {.names = "json"},
    .flags = {cost_flags},
    .run = show_cost,
};
