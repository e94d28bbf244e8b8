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
#define LEAST_LIMIT 1e-9 /* as 0 would mean none */

void budget_accrue(const struct world *world, struct node_facts *node, Dt__Bill *bill, int64_t now)
{
    /* Another supervisor may have told of it since our last listing. */
    if (!node &&
        (!world->listed_at || now - (world->now - world->listed_at) <= bill->counted_at_ms))
        return;
    int64_t gap_ms = bill->counted_at_ms ? MAX(now - bill->counted_at_ms, 0) : 0;
    double hours = (double)gap_ms / HOUR_MS;
    if (!bill->counted_at_ms && node && node->state != MACHINE_BOOTING) /* rented by another */
        bill->doubt = budget_for_a_stray(world);
    bill->counted_at_ms = now;
    bool is_watched = node && gap_ms < WATCHED_MS && world->listed_at == world->tried_listing_at;
    bool may_run = !is_watched || node->state == MACHINE_RUNNING || node->state == MACHINE_OFFLINE;
    bool answers = node && node_is_answering(world, node);
    if (node)
        bill->rent_price = node->price - node->disk_price;
    if (answers && node->standing != HAS_NO_JOB) { /* it counts for itself */
        bill->doubt = 0;
        bill->granted = fmax(node->known_limit, node->limit);
    } else if (is_watched && may_run && !node->ran && !node->released_at) {
        bill->rent += bill->rent_price * hours + (answers ? bill->doubt : 0);
        bill->doubt = answers ? 0 : bill->doubt;
        bill->running_ms += gap_ms;
    } else if (may_run && !bill->retired) {
        double most =
            bill->granted > 0 ? bill->granted - bill_total(bill) : budget_for_a_stray(world);
        bill->doubt = fmax(fmin(bill->doubt + bill->rent_price * hours, most), 0);
    }
    if (node && !(answers && node->standing != HAS_NO_JOB))
        bill->disk += node->disk_price * hours;
    bill->retired |= !node || (node_is_settled(node) && world->listed_at > node->released_at);
    if (!node)
        return;
    bill->retired = bill->retired && !answers && !node->asked_back_at;
    node->spent = bill_total(bill);
    node->is_retired = bill->retired;
    node->doubt = bill->doubt;
    node->liability =
        answers || bill->retired ? 0 : fmax(bill->granted - node->spent - bill->doubt, 0);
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

/* Machines yet to be rented have their share too, and those that cannot be told theirs keep the
 * last, or the budget would be overdrawn if the supervisor then died. */
int64_t budget_divide(struct world *world, size_t vacancies)
{
    const Dt__Policy *policy = world->spec->policy;
    double ending_ms =
        (double)(world->spec->grace_ms + budget_share_linger_ms(policy) + FETCHING_MS);
    double total_rate = (double)vacancies * world->price_limit, fetching = 0, pledged = 0,
           pledged_rate = 0;
    for (size_t i = 0; i < world->node_count; i++) {
        const struct node_facts *node = world->nodes[i];
        total_rate += rate_of(node);
        pledged += node->liability;
        pledged_rate += node->liability > 0 ? rate_of(node) : 0;
        if (node->position == 0)
            fetching = (double)world->checkpoint_bytes / 1e9 * node->price_per_gb_out;
    }
    double left = policy->budget - world->spent - fetching;
    for (size_t i = 0; i < world->slot_count; i++)
        left -= world->slots[i].phantom_cost;
    left = fmax(left, 0);
    double hours = total_rate > 0 ? left / total_rate : INFINITY,
           free_rate = total_rate - pledged_rate;
    double free_hours =
        free_rate > LEAST_LIMIT ? fmin(fmax(left - pledged, 0) / free_rate, hours) : hours;
    /* A pledge alone must not stop a node that is working. */
    free_hours = fmax(free_hours, fmin(hours, (ending_ms + BREATHING_MS) / HOUR_MS));
    for (size_t i = 0; i < world->node_count; i++) {
        struct node_facts *node = world->nodes[i];
        double own_fetching = node->position == 0 ? fetching : 0, rate = rate_of(node);
        bool is_limited = policy->budget > 0 && total_rate > 0;
        node->limit =
            is_limited ? fmax(node->spent + rate * free_hours + own_fetching, LEAST_LIMIT) : 0;
        node->reserve = rate * ending_ms / HOUR_MS + own_fetching;
    }
    if (policy->budget > 0 && left == 0)
        return 0;
    return policy->budget > 0 && hours < 1e6 ? (int64_t)fmax(hours * HOUR_MS - ending_ms, 0)
                                             : NEVER;
}
