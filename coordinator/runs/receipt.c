#include "coordinator/runs/receipt.h"

#include <math.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/base/json.h"
#include "coordinator/ui/hints.h"

struct sums {
    double rent, disk, traffic, checkpoint_bytes;
    double rounds_bytes, ddp_bytes, low_traffic_saving;
    double on_demand_rent; /* NaN if the price of any machine is unknown */
    size_t machines, preemptions, losses;
    int64_t training_ms, redoing_ms, waiting_ms;
    int64_t lost_ms; /* of training, that went with a machine */
};

/* Stable, as one node's events may share a millisecond. They are nearly in order already. */
Dt__Event **ledger_timeline(const struct ledger *ledger, struct pool *pool)
{
    size_t count = ledger->pages->n_events;
    Dt__Event **events = POOL_NEW(pool, Dt__Event *, count);
    for (size_t i = 0; i < count; i++) {
        size_t at = i;
        for (; at > 0 && events[at - 1]->time_ms > ledger->pages->events[i]->time_ms; at--)
            events[at] = events[at - 1];
        events[at] = ledger->pages->events[i];
    }
    return events;
}

/* What the last attempt built on, and that attempt, was training. All other running was redone. */
static void divide_time(const struct ledger *ledger, struct sums *sums)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__Event **events = ledger_timeline(ledger, &pool);
    const Dt__Event *started = NULL;
    int64_t running_ms = 0, inherited_ms = -1, useful_ms = 0;
    for (size_t i = 0; i <= ledger->pages->n_events; i++) {
        const Dt__Event *event = i < ledger->pages->n_events ? events[i] : NULL;
        Dt__EventKind kind = event ? event->kind : DT__EVENT_KIND__EVENT_ENDED;
        bool is_loss =
            kind == DT__EVENT_KIND__EVENT_LOST || kind == DT__EVENT_KIND__EVENT_PREEMPTED;
        sums->preemptions += kind == DT__EVENT_KIND__EVENT_PREEMPTED;
        sums->losses += kind == DT__EVENT_KIND__EVENT_LOST;
        if (started &&
            (is_loss || kind == DT__EVENT_KIND__EVENT_STARTED ||
             kind == DT__EVENT_KIND__EVENT_INTERRUPTED || kind == DT__EVENT_KIND__EVENT_ENDED)) {
            int64_t length_ms = MAX(
                (event ? event->time_ms - event->earlier_ms : clock_steady_ms()) - started->time_ms,
                0);
            running_ms += length_ms;
            useful_ms = started->trained_ms - inherited_ms + length_ms;
            started = NULL;
        }
        if (event && event->starts_over && started) /* all before it is being done again */
            inherited_ms = started->trained_ms;
        if (kind == DT__EVENT_KIND__EVENT_STARTED) {
            inherited_ms = inherited_ms < 0 ? event->trained_ms : inherited_ms;
            started = event;
        }
    }
    sums->training_ms = MIN(MAX(useful_ms, 0), running_ms);
    sums->redoing_ms = running_ms - sums->training_ms;
    sums->waiting_ms = MAX(ledger->pages->elapsed_ms - running_ms, 0);
}

/* How far each attempt that lost a machine had got, less what the next one started from. */
static int64_t find_lost_ms(const struct ledger *ledger, int64_t safe_ms)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__Event **events = ledger_timeline(ledger, &pool);
    const Dt__Event *started = NULL;
    int64_t lost_ms = 0, reached_ms = -1;
    bool has_loss = false;
    for (size_t i = 0; i < ledger->pages->n_events; i++) {
        const Dt__Event *event = events[i];
        bool is_loss = event->kind == DT__EVENT_KIND__EVENT_LOST ||
                       event->kind == DT__EVENT_KIND__EVENT_PREEMPTED;
        has_loss |= is_loss;
        if (started && reached_ms < 0 &&
            (is_loss || event->kind == DT__EVENT_KIND__EVENT_INTERRUPTED))
            reached_ms =
                started->trained_ms + MAX(event->time_ms - event->earlier_ms - started->time_ms, 0);
        if (event->kind != DT__EVENT_KIND__EVENT_STARTED)
            continue;
        lost_ms += has_loss ? MAX(reached_ms - event->trained_ms, 0) : 0;
        started = event;
        reached_ms = -1;
        has_loss = false;
    }
    return lost_ms +
           (has_loss && started ? MAX(reached_ms - MAX(safe_ms, started->trained_ms), 0) : 0);
}

static struct sums add_up(const struct ledger *ledger)
{
    struct sums sums = {.machines = ledger->pages->n_bills};
    for (size_t i = 0; i < ledger->pages->n_bills; i++) {
        const Dt__Bill *bill = ledger->pages->bills[i];
        sums.rent += bill->rent;
        sums.disk += bill->disk;
        sums.traffic += bill->traffic;
        sums.checkpoint_bytes += bill->checkpoint_bytes;
        sums.rounds_bytes += bill->rounds_bytes;
        sums.ddp_bytes += bill->ddp_bytes;
        sums.low_traffic_saving +=
            (bill->ddp_bytes - bill->rounds_bytes) / 1e9 * bill->price_per_gb;
        if (bill->rent > 0)
            sums.on_demand_rent += bill->on_demand_price > 0
                                       ? bill->on_demand_price * (double)bill->running_ms / HOUR_MS
                                       : NAN;
    }
    divide_time(ledger, &sums);
    return sums;
}

static cJSON *sums_to_json(const struct receipt *receipt, const struct sums *sums)
{
    cJSON *json = cJSON_CreateObject();
    json_add_text(json, "run", receipt->run_id);
    json_add_text(json, "job", receipt->job_id);
    json_add_text(json, "state", receipt->state);
    json_add_text(json, "folder", receipt->folder);
    cJSON *dollars = json_add_object(json, "dollars");
    json_add_number(dollars, "total", sums->rent + sums->disk + sums->traffic);
    json_add_number(dollars, "rent", sums->rent);
    json_add_number(dollars, "disk", sums->disk);
    json_add_number(dollars, "traffic", sums->traffic);
    json_add_number(dollars, "budget", receipt->budget > 0 ? receipt->budget : NAN);
    json_add_number(dollars, "saved", sums->on_demand_rent - sums->rent);
    json_add_number(dollars, "stopped_per_day", receipt->stopped_price_per_day);
    cJSON *seconds = json_add_object(json, "seconds");
    json_add_number(seconds, "training",
                    receipt->is_sweep ? NAN : (double)sums->training_ms / 1000);
    json_add_number(seconds, "waiting", receipt->is_sweep ? NAN : (double)sums->waiting_ms / 1000);
    json_add_number(seconds, "redoing", (double)sums->redoing_ms / 1000);
    json_add_number(seconds, "lost", (double)sums->lost_ms / 1000);
    json_add_number(json, "machines", (double)sums->machines);
    json_add_number(json, "preemptions", (double)sums->preemptions);
    json_add_number(json, "other_losses", (double)sums->losses);
    json_add_number(json, "stopped_nodes", (double)receipt->stopped_nodes);
    json_add_number(json, "checkpoint_traffic_bytes", sums->checkpoint_bytes);
    if (sums->ddp_bytes > 0) {
        cJSON *low_traffic = json_add_object(json, "low_traffic");
        json_add_number(low_traffic, "sent_bytes", round(sums->rounds_bytes));
        json_add_number(low_traffic, "ddp_bytes", round(sums->ddp_bytes));
        json_add_number(low_traffic, "dollars_saved", sums->low_traffic_saving);
    } else {
        cJSON_AddNullToObject(json, "low_traffic");
    }
    return json;
}

cJSON *receipt_to_json(const struct receipt *receipt, const struct ledger *ledger)
{
    struct sums sums = add_up(ledger);
    sums.lost_ms = find_lost_ms(ledger, receipt->safe_ms);
    return sums_to_json(receipt, &sums);
}

void receipt_store(const struct receipt *receipt, cJSON *json)
{
    json_add_text(json, "job", receipt->job_id);
    json_add_text(json, "state", receipt->state);
    cJSON_AddBoolToObject(json, "can_resume", receipt->can_resume);
    json_add_number(json, "budget", receipt->budget);
    json_add_number(json, "safe_ms", (double)receipt->safe_ms);
    json_add_number(json, "stopped_nodes", (double)receipt->stopped_nodes);
    json_add_number(json, "stopped_per_day", receipt->stopped_price_per_day);
}

struct receipt receipt_load(struct pool *pool, const cJSON *json)
{
    return (struct receipt){
        .job_id = json_copy_text(pool, json, "job"),
        .state = json_copy_text(pool, json, "state"),
        .can_resume = cJSON_IsTrue(json_get(json, "can_resume")),
        .budget = json_number(json, "budget", 0),
        .safe_ms = (int64_t)fmin(fmax(json_number(json, "safe_ms", 0), 0), 1e15),
        .stopped_nodes = (size_t)fmin(fmax(json_number(json, "stopped_nodes", 0), 0), 1e6),
        .stopped_price_per_day = json_number(json, "stopped_per_day", 0),
    };
}

static void print_money(const struct receipt *receipt, const struct sums *sums)
{
    double total = sums->rent + sums->disk + sums->traffic,
           saved = sums->on_demand_rent - sums->rent;
    int decimals = total < 1 ? 4 : 2;
    printf("cost        $%.*f", decimals, total);
    if (receipt->budget > 0)
        printf(" of a budget of $%.2f", receipt->budget);
    printf("\n  rent      $%.*f", decimals, sums->rent);
    if (saved > sums->rent / 100)
        printf(", which is $%.*f (%.0f%%) less than on demand", decimals, saved,
               100 * saved / sums->on_demand_rent);
    printf("\n  disk      $%.*f\n  traffic   $%.*f", decimals, sums->disk, decimals, sums->traffic);
    if (sums->checkpoint_bytes > 0)
        printf(", with %s of checkpoints in and out",
               format_size((uint64_t)fmin(sums->checkpoint_bytes, 1e18)).text);
    putchar('\n');
}

static void print_low_traffic(const struct sums *sums)
{
    printf("low traffic %s sent, where DDP would have sent %s",
           format_size((uint64_t)fmin(sums->rounds_bytes, 1e18)).text,
           format_size((uint64_t)fmin(sums->ddp_bytes, 1e18)).text);
    if (sums->low_traffic_saving > 0)
        printf("; that saved $%.*f", sums->low_traffic_saving < 1 ? 4 : 2,
               sums->low_traffic_saving);
    putchar('\n');
}

void receipt_print(const struct receipt *receipt, const struct ledger *ledger, bool as_json)
{
    AUTO(pool_free) struct pool pool = {0};
    struct sums sums = add_up(ledger);
    sums.lost_ms = find_lost_ms(ledger, receipt->safe_ms);
    if (as_json) {
        AUTO(json_free) cJSON *json = sums_to_json(receipt, &sums);
        json_print(json);
        return;
    }
    if (sums.rent + sums.disk + sums.traffic > 0)
        print_money(receipt, &sums);
    if (sums.ddp_bytes > 0)
        print_low_traffic(&sums);
    int64_t total_ms = sums.training_ms + sums.waiting_ms + sums.redoing_ms;
    double percent = 100 / (double)MAX(total_ms, 1);
    if (receipt->is_sweep)
        printf("time        %s\n", format_duration(total_ms).text);
    else
        printf("time        %s: %.0f%% training, %.0f%% waiting, %.0f%% redoing\n",
               format_duration(total_ms).text, (double)sums.training_ms * percent,
               (double)sums.waiting_ms * percent, (double)sums.redoing_ms * percent);
    if (sums.machines)
        printf("machines    %zu, with %zu preemption%s and %zu other loss%s\n", sums.machines,
               sums.preemptions, text_plural(sums.preemptions), sums.losses,
               sums.losses == 1 ? "" : "es");
    if (sums.lost_ms)
        printf("lost        %s of training that had not been saved and copied\n",
               format_duration(sums.lost_ms).text);
    if (receipt->folder)
        printf("results     %s\n", text_printable(&pool, receipt->folder));
    if (receipt->can_resume)
        printf("to go on    dtrain resume %s\n", receipt->run_id);
    if (receipt->stopped_nodes)
        printf("stopped     %zu node%s, whose disks STILL BILL $%.2f a day until `%s`\n",
               receipt->stopped_nodes, text_plural(receipt->stopped_nodes),
               receipt->stopped_price_per_day, hints_command(&pool, "dtrain destroy"));
}
