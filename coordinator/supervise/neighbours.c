/* Some providers' machines cannot dial those of their own region. Where two such neighbours turn
 * out to have no route, the region is passed over for the rest of the run, and one of them moves.
 */
#include "coordinator/supervise/internal.h"

#include "coordinator/machine/distance.h"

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
                        "machines in %s cannot reach each other, so no more are rented there",
                        region);
    }
    supervisor->no_route = pool_string(pool, why ? why : NO_ROUTE);
    session->is_left_behind = true;
    session_set_unfit(session, BLAME_UNSURE, NO_ROUTE);
    return true;
}

void neighbours_note_no_offer(struct supervisor *supervisor)
{
    HOLD(&supervisor->lock);
    if (supervisor->no_route && !supervisor->members.count && supervisor->plan.is_short)
        supervisor->fatal = pool_printf(&supervisor->pool, "%s, and no other region has an offer",
                                        supervisor->no_route);
}
