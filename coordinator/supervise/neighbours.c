/* Some providers' machines cannot dial those of their own region. Where two such neighbours turn
 * out to have no route, one of them moves, and for the rest of the run the region gets one node.
 */
#include "coordinator/supervise/internal.h"

#include "coordinator/machine/distance.h"

/* The lead takes two seconds or more to give up on a machine that has died. So one that has
 * answered us more lately than this was alive, and lacked only a route. */
#define SURELY_ALIVE_MS 1500
#define NO_ROUTE "it cannot reach the other machines of its region"

/* Elsewhere an offer is one host, and a host that cannot be reached is simply a bad one. */
static bool has_neighbour(const struct node_session *session)
{
    const struct supervisor *supervisor = session->supervisor;
    const struct provider_ops *provider = session->machine.provider;
    for (size_t i = 0;
         provider->offers_repeat && !provider->has_zones && i < supervisor->world.node_count; i++) {
        const struct node_session *other = supervisor->sessions[i];
        if (other != session && !other->is_left_behind &&
            offers_distance(&other->machine.terms, &session->machine.terms) == SAME_REGION)
            return true;
    }
    return false;
}

bool neighbours_move_away(struct node_session *session, const char *why)
{
    struct supervisor *supervisor = session->supervisor;
    struct pool *pool = &supervisor->pool;
    if (session->is_left_behind || !has_neighbour(session))
        return false;
    const char *region = pool_string(pool, session->machine.terms.region);
    if (!strings_contain(&supervisor->closed_regions, region)) {
        strings_add(pool, &supervisor->closed_regions, region);
        supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_NOTE,
                        "machines in %s cannot reach each other, so only one is kept there",
                        region);
    }
    supervisor->no_route = pool_string(pool, why ? why : NO_ROUTE);
    session->is_left_behind = true;
    session_set_unfit(session, BLAME_UNSURE, NO_ROUTE);
    return true;
}

void neighbours_note_loss(struct node_session *session)
{
    const struct node_facts *facts = &session->facts;
    if (facts->was_cut_off && facts->lost_at - facts->heard_at < SURELY_ALIVE_MS)
        neighbours_move_away(session, NULL);
}

void neighbours_add_taken_regions(struct supervisor *supervisor, struct pool *pool,
                                  struct strings *regions)
{
    HOLD(&supervisor->lock);
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        const struct node_session *session = supervisor->sessions[i];
        const char *region = session->machine.terms.region;
        if (region && !session->facts.released_at &&
            strings_contain(&supervisor->closed_regions, region))
            strings_add(pool, regions, pool_string(pool, region));
    }
}

void neighbours_note_no_offer(struct supervisor *supervisor)
{
    HOLD(&supervisor->lock);
    if (supervisor->no_route && !supervisor->members.count && supervisor->plan.is_short)
        supervisor->fatal = pool_printf(&supervisor->pool, "%s, and no other region has an offer",
                                        supervisor->no_route);
}
