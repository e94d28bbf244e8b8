/* Whether exact DDP is worth its network. Each node times its first steps, and the lead judges. */
#include "agent/job/internal.h"

#include <math.h>

#include "common/text.h"

#define WATCH_MS SECONDS(5) /* over which traffic is counted, at the least */
#define CLEAR_GAIN 1.1

enum {
    LEAST_STEPS = 2
};

void job_hear_timing(struct job *job, double steps, double step_s, double wait_s)
{
    struct step_timing *own = &job->vitals.timing;
    if (!own->first.at)
        own->first = usage_read_counters();
    own->step_s = steps >= LEAST_STEPS ? step_s : 0;
    own->wait_s = fmin(wait_s, step_s);
}

void job_measure_traffic(struct job *job)
{
    struct step_timing *own = &job->vitals.timing;
    bool is_due = own->step_s > 0 && !own->is_measured && clock_ms() - own->first.at >= WATCH_MS;
    if (!is_due)
        return;
    struct usage_counters now = usage_read_counters();
    double hours = (double)(now.at - own->first.at) / HOUR_MS;
    struct hourly_prices prices =
        spend_limit_price(job->node->spend_limit, (now.received - own->first.received) / hours,
                          (now.sent - own->first.sent) / hours);
    own->is_measured = true;
    job->vitals.costs[job->position] = (struct network_cost){
        own->step_s, own->wait_s, prices.rent, fmax(prices.traffic, 0), job->member.report.started};
}

Dt__NetworkCost *job_network_cost(const struct job *job, struct pool *pool)
{
    const struct network_cost *own = &job->vitals.costs[job->position];
    if (!own->attempt || own->attempt != job->member.report.started)
        return NULL;
    Dt__NetworkCost *wire = NEW_MESSAGE(pool, network_cost);
    wire->step_s = own->step_s;
    wire->wait_s = own->wait_s;
    wire->rent_price = own->rent_price;
    wire->traffic_price = own->traffic_price;
    wire->attempt = own->attempt;
    return wire;
}

void job_hear_network_cost(struct job *job, size_t position, const Dt__NetworkCost *wire)
{
    if (wire)
        job->vitals.costs[position] = (struct network_cost){
            wire->step_s, wire->wait_s, wire->rent_price, wire->traffic_price, wire->attempt};
}

static void raise_alert(struct job *job, struct network_cost all, double gain_alone)
{
    AUTO(buf_free) struct buf text = {0};
    buf_printf(&text, "%.0f%% of each step of %.2g s is spent waiting for the network",
               100 * all.wait_s / all.step_s, all.step_s);
    if (gain_alone >= CLEAR_GAIN)
        buf_printf(&text, ", so one node alone would train %.1f times as fast as these %zu",
                   gain_alone, job->spec->n_members);
    if (all.traffic_price > 0)
        buf_printf(&text, ". Traffic costs $%.2f an hour, and the machines $%.2f",
                   all.traffic_price, all.rent_price);
    buf_printf(&text, ". To send far less, at a small cost in loss, %s",
               job->spec->standalone ? "start the job with --low-traffic"
                                     : "run `dtrain deploy --replace --low-traffic`");
    job_record(job, DT__EVENT_KIND__EVENT_ALERT, NULL, "%s", buf_text(&text));
    job_notify(job, "network", buf_text(&text));
}

void job_judge_network(struct job *job)
{
    struct network_cost all = {.wait_s = INFINITY};
    uint32_t most_workers = 0;
    for (size_t i = 0; i < job->spec->n_members; i++) {
        const struct network_cost *node = &job->vitals.costs[i];
        if (job->vitals.has_judged_network || node->attempt != job->member.report.started)
            return;
        /* The others also wait for the slowest node, which is not the network's fault. */
        all.wait_s = fmin(all.wait_s, node->wait_s);
        all.step_s = fmax(all.step_s, node->step_s);
        all.rent_price += node->rent_price;
        all.traffic_price += node->traffic_price;
        most_workers = MAX(most_workers, job->lead.members[i].report.workers);
    }
    job->vitals.has_judged_network = true;
    double share_alone = (double)most_workers / job->run_order.world_size;
    double gain_alone = share_alone * all.step_s / fmax(all.step_s - all.wait_s, all.step_s / 1000);
    if (gain_alone >= CLEAR_GAIN || all.traffic_price > all.rent_price)
        raise_alert(job, all, gain_alone);
}
