/* Offers whose machines end as they start are left alone for a while, and so may their zone be. */
#include "coordinator/supervise/internal.h"

#include "common/text.h"
#include "coordinator/cluster/market.h"

#define SHUNNED_MS MINUTES(3)
#define NO_ROOM "its zone cannot hold all the nodes"

/* An offer gets a second chance unless it is sold out. Only going back to it in vain is a setback,
 * so that every zone is tried. */
void failed_starts_add(struct supervisor *supervisor, const char *offer, bool is_sold_out,
                       const char *why)
{
    for (size_t i = 0; i < supervisor->failed_start_count; i++) {
        struct failed_start *failed_start = &supervisor->failed_starts[i];
        if (!text_equal(failed_start->offer, offer))
            continue;
        if (failed_start->shunned_until && !clock_left(failed_start->shunned_until))
            supervisor_note_setback(supervisor, why);
        failed_start->shunned_until = clock_after(SHUNNED_MS);
        return;
    }
    struct failed_start failed_start = {pool_string(&supervisor->pool, offer),
                                        is_sold_out ? clock_after(SHUNNED_MS) : 0};
    POOL_APPEND(&supervisor->pool, supervisor->failed_starts, supervisor->failed_start_count,
                failed_start);
}

struct strings failed_starts_shunned(const struct supervisor *supervisor, struct pool *pool)
{
    struct strings offers = {0};
    for (size_t i = 0; i < supervisor->failed_start_count; i++)
        if (clock_left(supervisor->failed_starts[i].shunned_until))
            strings_add(pool, &offers, supervisor->failed_starts[i].offer);
    return offers;
}

static bool has_offer_elsewhere(const struct supervisor *supervisor, struct cluster *cluster)
{
    struct requirements requirements =
        requirements_decode(&cluster->pool, supervisor->task.spec->policy->requirements);
    struct strings shunned = failed_starts_shunned(supervisor, &cluster->pool);
    const char *zone = cluster->nodes.items[0]->machine.terms.region;
    struct offers offers = {0};
    market_search(cluster, &requirements, false, &offers, &(struct dt_err){0});
    for (size_t i = 0; i < offers.count; i++)
        if (!text_equal(offers.items[i].region, zone) &&
            !strings_contain(&shunned, offers.items[i].id))
            return true;
    return false;
}

static bool is_stuck(struct supervisor *supervisor, const struct cluster *cluster)
{
    const Dt__Policy *policy = supervisor->task.spec->policy;
    size_t count = supervisor->world.node_count;
    HOLD(&supervisor->lock);
    bool could_move = cluster->provider_count == 1 && cluster->providers->ops->has_zones &&
                      !supervisor->members.count && !supervisor->is_forming &&
                      !policy->n_borrowed && !policy->on_demand_after_ms && count &&
                      count == cluster->nodes.count;
    return could_move && count < policy->least_nodes && !supervisor->stray_count;
}

void failed_starts_leave_zone(struct supervisor *supervisor, struct cluster *cluster)
{
    if (!is_stuck(supervisor, cluster) || !has_offer_elsewhere(supervisor, cluster))
        return;
    HOLD(&supervisor->lock);
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        struct node_session *session = supervisor->sessions[i];
        session->is_left_behind = true;
        session_set_unfit(session, BLAME_UNSURE, NO_ROOM);
        failed_starts_add(supervisor, session->machine.terms.id, true, NO_ROOM);
    }
}
