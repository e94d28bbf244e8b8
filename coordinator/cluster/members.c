#include "coordinator/cluster/members.h"

#include <sodium.h>

#include "common/net.h"
#include "common/text.h"
#include "proto/stream_link.h"

static void add_endpoint(struct pool *pool, Dt__Member *member, const char *host, uint32_t port)
{
    for (size_t i = 0; i < member->n_endpoints; i++)
        if (text_equal(member->endpoints[i]->host, host) && member->endpoints[i]->port == port)
            return;
    if (!*host || member->n_endpoints == NET_RACE_LIMIT / 2)
        return;
    Dt__Endpoint *endpoint = NEW_MESSAGE(pool, endpoint);
    endpoint->host = (char *)host;
    endpoint->port = port;
    POOL_APPEND(pool, member->endpoints, member->n_endpoints, endpoint);
}

/* Only the nodes can tell which address works between them, so they get every candidate. */
Dt__Member *member_describe(struct pool *pool, const struct node *node)
{
    const Dt__StoredRoute *route = node->route;
    uint32_t port = route->enrolment->stream_port;
    Dt__Member *member = NEW_MESSAGE(pool, member);
    member->node_id = route->enrolment->node_id;
    member->machine = (char *)node->machine.id;
    member->index = node->machine.index;
    if (node->machine.public_stream_port)
        add_endpoint(pool, member, node->machine.public_host, node->machine.public_stream_port);
    if (node->machine.ssh_route_count || node->machine.token) {
        if (!net_is_loopback(route->enrolment->ssh_address))
            add_endpoint(pool, member, route->enrolment->ssh_address, port);
        for (size_t i = 0; i < node->status->n_addresses && i < NET_RACE_LIMIT / 4; i++)
            add_endpoint(pool, member, node->status->addresses[i], port);
    }
    if (route->stream)
        add_endpoint(pool, member, route->stream->host, route->stream->port);
    add_endpoint(pool, member, route->enrolment->ssh_address, port);
    return member;
}

Dt__JobSpec *job_spec_for(struct pool *pool, const Dt__JobSpec *draft, struct nodes members)
{
    Dt__JobSpec *spec = pool_copy(pool, draft, sizeof *draft);
    spec->members = NULL;
    spec->n_members = 0;
    spec->key = (ProtobufCBinaryData){STREAM_KEY_BYTES, pool_alloc(pool, STREAM_KEY_BYTES)};
    randombytes_buf(spec->key.data, spec->key.len);
    for (size_t i = 0; i < members.count; i++)
        POOL_APPEND(pool, spec->members, spec->n_members, member_describe(pool, members.items[i]));
    return spec;
}
