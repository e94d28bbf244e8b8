/* Sharing out what is left of the budget, so that every node would run out at the same moment. */
#include "coordinator/supervise/plan.h"

#include <math.h>

#include "common/clock.h"
#include "proto/allowance.h"

#define HOUR_MS 36e5
#define FETCHING_MS SECONDS(10)
#define LEAST_LIMIT 1e-9 /* as 0 would mean none */

static double rate_of(const struct post *post)
{
    bool is_stopped = post->state == MACHINE_STOPPED && !post->asked_back_at;
    return is_stopped ? 0 : post->price + post->traffic_price;
}

int64_t budget_share(struct world *world, size_t vacancies)
{
    const Dt__Policy *policy = world->spec->policy;
    double ending_ms = (double)(world->spec->grace_ms + allowance_linger_ms(policy) + FETCHING_MS);
    /* Machines yet to be rented have their share too, or renting them would overdraw the budget
     * if the supervisor then died. */
    double total_rate = (double)vacancies * world->price_limit, fetching = 0;
    for (size_t i = 0; i < world->post_count; i++) {
        total_rate += rate_of(world->posts[i]);
        if (world->posts[i]->position == 0)
            fetching = (double)world->checkpoint_bytes / 1e9 * world->posts[i]->price_per_gb_out;
    }
    double left = fmax(policy->budget - world->spent - fetching, 0);
    double hours = total_rate > 0 ? left / total_rate : INFINITY;
    for (size_t i = 0; i < world->post_count; i++) {
        struct post *post = world->posts[i];
        double own_fetching = post->position == 0 ? fetching : 0, rate = rate_of(post);
        bool is_limited = policy->budget > 0 && total_rate > 0;
        post->limit = is_limited ? fmax(post->spent + rate * hours + own_fetching, LEAST_LIMIT) : 0;
        post->reserve = rate * ending_ms / HOUR_MS + own_fetching;
    }
    if (policy->budget > 0 && left == 0)
        return 0;
    return policy->budget > 0 && hours < 1e6 ? (int64_t)fmax(hours * HOUR_MS - ending_ms, 0)
                                             : NEVER;
}
