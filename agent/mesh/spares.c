/* Links that are ready before a worker asks, so that its connect() costs one round trip, not four.
 *
 * Keeping them alive also shows whether the route still works. Nothing else could, once sockets
 * have been handed to the workers. */
#include "agent/mesh/internal.h"

#include <string.h>

#define PULSE_MS SECONDS(1)
#define RETRY_MS 500
#define LEAD_GOES_FIRST_MS SECONDS(3) /* it says best what became of a node that is wholly gone */

void spares_drop(struct peer *peer)
{
    while (peer->spare_count)
        link_free(&peer->spares[--peer->spare_count]);
}

int serve_pulse(struct mesh *mesh, const struct rpc_request *request, struct dt_err *err)
{
    Dt__Round *round = request->message;
    monitor_lock(&mesh->lock);
    round->over = mesh->round > round->round || (mesh->round == round->round && mesh->round_over);
    monitor_unlock(&mesh->lock);
    return rpc_send(request->call, round, err);
}

static bool is_current(const struct mesh *mesh, uint32_t round)
{
    return mesh->round == round && !mesh->round_over;
}

/* Waits until there is something to do. Gives the oldest spare, to be tested, if none is wanted. */
static bool next_chore(struct mesh *mesh, struct peer *peer, uint32_t round, struct link **link)
{
    HOLD(&mesh->lock);
    int64_t deadline = clock_after(PULSE_MS);
    while (is_current(mesh, round) && peer->spare_count == SPARE_LINKS &&
           monitor_wait(&mesh->lock, deadline)) {
    }
    if (is_current(mesh, round) && peer->spare_count == SPARE_LINKS) {
        *link = peer->spares[0];
        memmove(peer->spares, peer->spares + 1, --peer->spare_count * sizeof(struct link *));
    }
    return is_current(mesh, round);
}

static void tend(struct mesh *mesh, size_t position)
{
    struct peer *peer = &mesh->peers[position];
    Dt__Round asked = DT__ROUND__INIT;
    monitor_lock(&mesh->lock);
    asked.round = peer->tended_round;
    monitor_unlock(&mesh->lock);
    int64_t heard_at = 0;
    for (struct link *link = NULL; next_chore(mesh, peer, asked.round, &link); link_free(&link)) {
        AUTO(pool_free) struct pool pool = {0};
        struct dt_err err;
        /* Once a route is in use, another would not help the connections that are on it. */
        if (!link)
            link = mesh_dial(mesh, position, heard_at ? KNOWN_ROUTES : ANY_ROUTE, &err);
        const Dt__Round *reply =
            link ? rpc_unary(link, "Pulse", &asked, &pool, clock_after(REPLY_MS), &err) : NULL;
        if (!reply)
            wakeup_wait(&mesh->closed_wakeup, clock_after(RETRY_MS));
        HOLD(&mesh->lock);
        if (!is_current(mesh, asked.round) || (reply && reply->over)) {
            link_free(&link);
            return;
        }
        if (reply) {
            heard_at = clock_ms();
            peer->spares[peer->spare_count++] = link;
            link = NULL;
            continue;
        }
        spares_drop(peer);
        if (heard_at && peer->used_round == asked.round &&
            clock_ms() - heard_at >= mesh->spec->node_timeout_ms + LEAD_GOES_FIRST_MS)
            mesh->lost = peer;
    }
}

struct link *spares_take(struct mesh *mesh, size_t position)
{
    struct peer *peer = &mesh->peers[position];
    monitor_lock(&mesh->lock);
    bool is_first = peer->tended_round != mesh->round;
    peer->tended_round = mesh->round;
    struct link *link = peer->spare_count ? peer->spares[--peer->spare_count] : NULL;
    monitor_notify(&mesh->lock);
    monitor_unlock(&mesh->lock);
    if (is_first)
        mesh_spawn(mesh, tend, position);
    return link;
}
