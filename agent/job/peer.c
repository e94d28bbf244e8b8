#include "agent/job/peer.h"

#include "common/clock.h"
#include "common/net.h"
#include "proto/stream_link.h"

#define HANDSHAKE_MS SECONDS(3)

struct link *peer_dial(const Dt__JobSpec *job, const Dt__Member *peer, int64_t deadline,
                       struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(net_race_end) struct net_race race = {0};
    struct strings places = {0};
    for (size_t i = 0; i < peer->n_endpoints; i++) {
        const Dt__Endpoint *endpoint = peer->endpoints[i];
        net_race_add(&race, endpoint->host, (int)endpoint->port);
        strings_add(&pool, &places,
                    pool_printf(&pool, "%s port %u", endpoint->host, endpoint->port));
    }
    /* A private address may belong to some other machine here; only the handshake can tell. */
    struct dt_err refusal = {0};
    for (int fd; (fd = net_race_next(&race, deadline, err)) >= 0;) {
        struct link *link = stream_link_open(fd, ROLE_MEMBER, job->key.data, peer->node_id,
                                             clock_after(HANDSHAKE_MS), &refusal);
        if (link && rpc_greet(link, &pool, clock_after(HANDSHAKE_MS), &refusal))
            return link;
        link_free(&link);
    }
    if (refusal.code)
        *err = refusal;
    dt_err_prefix(err, "node %u at %s", peer->index, strings_join(&pool, &places, ", "));
    return NULL;
}
