/* Sharing out what is left of the budget, so that every node would run out at the same moment. */
#include "coordinator/supervise/plan.h"

#include <math.h>

#include "common/clock.h"
#include "coordinator/machine/policy.h"
#include "lib/billing/budget_share.h"
#include "lib/billing/ledger.h"

#define FETCHING_MS SECONDS(10)
#define WATCHED_MS SECONDS(30) /* a longer gap means that no supervisor was awake */
#define BREATHING_MS SECONDS(30)
#define ENDLESS_HOURS 1e6
#define LEAST_LIMIT 1e-9 /* as 0 would mean none */

/* A node that has the job keeps its own bill, and the supervisor merges that. */
static bool counts_for_itself(const struct world *world, const struct node_facts *node)
{
    return node_is_answering(world, node) && node->standing != HAS_NO_JOB;
}

/* Rent that was seen is counted. Rent that may have run up unseen is held in doubt, up to what the
 * machine could spend before it would stop itself. */
static void accrue_rent(const struct world *world, const struct node_facts *node, Dt__Bill *bill,
                        int64_t gap_ms)
{
    double rent = bill->rent_price * ((double)gap_ms / HOUR_MS);
    bool is_watched = node && gap_ms < WATCHED_MS && node_is_listed(world, node);
    bool may_run = !is_watched || node->state == MACHINE_RUNNING || node->state == MACHINE_OFFLINE;
    if (!may_run)
        return;
    bool is_warming_up = is_watched && !node->ran && !node->released_at;
    if (is_warming_up) {
        /* Its answer shows that it did run through the time that was in doubt. */
        bool answers = node_is_answering(world, node);
        bill->rent += rent + (answers ? bill->doubt : 0);
        if (answers)
            bill->doubt = 0;
        bill->running_ms += gap_ms;
    } else if (!bill->retired) {
        bool has_share = bill->granted > 0;
        double most = has_share ? bill->granted - bill_total(bill) : budget_for_a_stray(world);
        bill->doubt = fmax(fmin(bill->doubt + rent, most), 0);
    }
}

/* A retired bill runs up no more rent. Any other may still spend all that it was granted. */
static void take_bill(const struct world *world, struct node_facts *node, Dt__Bill *bill)
{
    bool answers = node_is_answering(world, node);
    bool is_seen_stopped = node_is_settled(node) && world->listed_at > node->released_at;
    bool may_run_again = answers || node->asked_back_at;
    bill->retired = (bill->retired || is_seen_stopped) && !may_run_again;
    node->spent = bill_total(bill);
    node->is_retired = bill->retired;
    node->doubt = bill->doubt;
    bool is_out_of_reach = !answers && !bill->retired;
    node->liability = is_out_of_reach ? fmax(bill->granted - node->spent - bill->doubt, 0) : 0;
}

void budget_accrue(const struct world *world, struct node_facts *node, Dt__Bill *bill, int64_t now)
{
    /* Another supervisor may have told of it since our last listing. */
    bool is_newer_than_listing =
        !world->listed_at || now - (world->now - world->listed_at) <= bill->counted_at_ms;
    if (!node && is_newer_than_listing)
        return;
    int64_t gap_ms = bill->counted_at_ms ? MAX(now - bill->counted_at_ms, 0) : 0;
    bool was_rented_by_another = !bill->counted_at_ms && node && node->state != MACHINE_BOOTING;
    if (was_rented_by_another)
        bill->doubt = budget_for_a_stray(world);
    bill->counted_at_ms = now;
    if (!node) {
        accrue_rent(world, NULL, bill, gap_ms);
        bill->retired = true;
        return;
    }
    bill->rent_price = node->price - node->disk_price;
    if (counts_for_itself(world, node)) {
        bill->doubt = 0;
        bill->granted = fmax(node->known_limit, node->limit);
    } else {
        accrue_rent(world, node, bill, gap_ms);
        bill->disk += node->disk_price * ((double)gap_ms / HOUR_MS);
    }
    take_bill(world, node, bill);
}

bool budget_is_in_doubt(const struct world *world)
{
    for (size_t i = 0; i < world->node_count; i++)
        if (world->nodes[i]->doubt > 0 && !world->nodes[i]->released_at)
            return true;
    return false;
}

double budget_for_a_stray(const struct world *world)
{
    return world->price_limit * 2 * (double)policy_unvisited_ms(world->spec->policy) / HOUR_MS;
}

static double rate_of(const struct node_facts *node)
{
    bool is_stopped = node->state == MACHINE_STOPPED && !node->asked_back_at;
    return is_stopped ? 0 : node->price + node->traffic_price;
}

struct demand {
    double rate;                  /* dollars an hour, of all machines and all empty slots */
    double pledged, pledged_rate; /* to machines that cannot be told a new share; and their rate */
    double fetching;              /* what bringing the checkpoint home will cost */
};

/* Machines yet to be rented have their share too, and those that cannot be told theirs keep the
 * last, or the budget would be overdrawn if the supervisor then died. */
static struct demand add_up_demand(const struct world *world, size_t vacancies)
{
    struct demand demand = {.rate = (double)vacancies * world->price_limit +
                                    world->spec->policy->stand_in_price};
    for (size_t i = 0; i < world->node_count; i++) {
        const struct node_facts *node = world->nodes[i];
        demand.rate += rate_of(node);
        demand.pledged += node->liability;
        if (node->liability > 0)
            demand.pledged_rate += rate_of(node);
        if (node->position == 0)
            demand.fetching = (double)world->checkpoint_bytes / 1e9 * node->price_per_gb_out;
    }
    return demand;
}

/* For how long the machines that can be told may run, if the money lasts `hours` for all. */
static double hours_to_grant(struct demand demand, double left, double hours, double ending_ms)
{
    double free_rate = demand.rate - demand.pledged_rate, free_hours = hours;
    if (free_rate > LEAST_LIMIT)
        free_hours = fmin(fmax(left - demand.pledged, 0) / free_rate, hours);
    /* A pledge alone must not stop a node that is working. */
    return fmax(free_hours, fmin(hours, (ending_ms + BREATHING_MS) / HOUR_MS));
}

int64_t budget_ending_ms(const Dt__JobSpec *spec)
{
    return (int64_t)spec->grace_ms + budget_share_linger_ms(spec->policy) + FETCHING_MS;
}

int64_t budget_divide(struct world *world, size_t vacancies)
{
    const Dt__Policy *policy = world->spec->policy;
    struct demand demand = add_up_demand(world, vacancies);
    double ending_ms = (double)budget_ending_ms(world->spec);
    double left = policy->budget - world->spent - demand.fetching;
    for (size_t i = 0; i < world->slot_count; i++)
        left -= world->slots[i].phantom_cost;
    left = fmax(left, 0);
    double hours = demand.rate > 0 ? left / demand.rate : INFINITY;
    double granted_hours = hours_to_grant(demand, left, hours, ending_ms);
    bool has_budget = policy->budget > 0;
    for (size_t i = 0; i < world->node_count; i++) {
        struct node_facts *node = world->nodes[i];
        double fetching = node->position == 0 ? demand.fetching : 0, rate = rate_of(node);
        node->limit = 0;
        if (has_budget && demand.rate > 0)
            node->limit = fmax(node->spent + rate * granted_hours + fetching, LEAST_LIMIT);
        node->reserve = rate * ending_ms / HOUR_MS + fetching;
    }
    if (has_budget && left == 0)
        return 0;
    if (!has_budget || !(hours < ENDLESS_HOURS))
        return NEVER;
    return (int64_t)fmax(hours * HOUR_MS - ending_ms, 0);
}
