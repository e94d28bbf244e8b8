/* `events` and `cost`: two views of the latest run's ledger. */
#include <time.h>

#include "common/text.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/runs/receipt.h"
#include "coordinator/runs/run.h"
#include "coordinator/status/report.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/say.h"

/* The nodes' copies and the laptop's together. The laptop's serves alone once they are gone. */
static int open_ledger(struct args *args, struct ledger *ledger, struct receipt *receipt,
                       struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct run run;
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
    receipt->job_id = status ? pool_string(&args->pool, status->id) : NULL;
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

static int show_cost(struct args *args, struct dt_err *err)
{
    AUTO(ledger_close) struct ledger ledger = {0};
    struct receipt receipt = {0};
    if (open_ledger(args, &ledger, &receipt, err) < 0)
        return -1;
    receipt_print(&receipt, &ledger, args->settings.json);
    return 0;
}

const struct command events_command = {
    .name = "events",
    .operands = "",
    .summary = "show the job's timeline",
    .example = "dtrain events",
    .settings = {.names = "json"},
    .run = show_events,
};

const struct command cost_command = {
    .name = "cost",
    .operands = "",
    .summary = "show what the job has cost, and where its time went",
    .example = "dtrain cost",
    .settings = {.names = "json"},
    .run = show_cost,
};
