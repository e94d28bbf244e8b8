/* Whether the plain network will do.
 *
 * A member opens a new port and says, over its authenticated link, what it will say there. Hearing
 * that shows both that the port can be reached and that the address is really that member's. */
#include "agent/mesh/internal.h"

#include <sodium.h>

#include "common/io.h"
#include "common/text.h"

enum {
    NONCE_BYTES = 16,
    ALL_PAIRS_UP_TO = 8 /* in a larger job, each probes the next member and the lead */
};

int serve_probe(struct mesh *mesh, const struct rpc_request *request, struct dt_err *err)
{
    const char *master = ((const Dt__ProbeRequest *)request->message)->master_address;
    struct address own = net_local_address(request->call->link->fd);
    if (*master && mesh->position == 0)
        text_copy(own.text, sizeof own.text, master);
    else if (*master && !net_source_address(master, &own))
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "it has no route to the first node, at %.64s",
                       master);
    AUTO(io_close) int listener = net_listen(mesh->node->listener.host, 0, err);
    if (listener < 0)
        return -1;
    uint8_t nonce[NONCE_BYTES];
    randombytes_buf(nonce, sizeof nonce);
    Dt__Endpoint endpoint = DT__ENDPOINT__INIT;
    endpoint.host = own.text;
    endpoint.port = (uint32_t)net_local_port(listener);
    Dt__ProbeTarget target = DT__PROBE_TARGET__INIT;
    target.endpoint = &endpoint;
    target.nonce = (ProtobufCBinaryData){sizeof nonce, nonce};
    if (rpc_send(request->call, &target, err) < 0)
        return -1;
    AUTO(io_close) int fd = net_accept(listener, clock_after(REPLY_MS));
    io_write_all(fd, nonce, sizeof nonce, clock_after(REPLY_MS));
    return RPC_TAKEN;
}

static int visit(uint32_t node, const Dt__ProbeTarget *target, struct dt_err *err)
{
    const Dt__Endpoint *endpoint = target->endpoint;
    uint8_t heard[NONCE_BYTES];
    if (!endpoint || target->nonce.len != sizeof heard)
        return dt_fail(err, DT_EPROTO, NULL, "node %u: the reply is incomplete", node);
    int64_t deadline = clock_after(DIAL_MS);
    AUTO(io_close) int fd = net_dial(endpoint->host, (int)endpoint->port, deadline, err);
    /* That is how every container behind NAT answers, and its wording would alarm. */
    if (fd < 0 && err->code == DT_EUNAVAILABLE)
        return dt_fail(err, err->code, NULL, "node %u at its own address, %.64s", node,
                       endpoint->host);
    if (fd < 0)
        return dt_wrap(err, "node %u at its own address, %.64s", node, endpoint->host);
    if (io_read_all(fd, heard, sizeof heard, clock_after(DIAL_MS)) < 0 ||
        sodium_memcmp(heard, target->nonce.data, sizeof heard) != 0)
        return dt_fail(err, DT_EDENIED, NULL,
                       "node %u at its own address, %.64s: another machine answers", node,
                       endpoint->host);
    return 0;
}

struct probing {
    struct mesh *mesh;
    struct address master, lead_address;
    struct probe {
        size_t position;
        struct dt_err err;
    } probes[ALL_PAIRS_UP_TO];
};

static void probe_one(void *context, size_t index)
{
    struct probing *probing = context;
    struct probe *probe = &probing->probes[index];
    struct dt_err err;
    AUTO(pool_free) struct pool pool = {0};
    AUTO(link_free) struct link *link = dial_direct(probing->mesh, probe->position, &err);
    AUTO(rpc_call_free) struct rpc_call call = {0};
    Dt__ProbeRequest request = DT__PROBE_REQUEST__INIT;
    request.master_address = probing->master.text;
    const Dt__ProbeTarget *target = NULL;
    if (link && rpc_begin(&call, link, "Probe", &request, clock_after(REPLY_MS), &err) == 0)
        target = rpc_expect(&call, &pool, &err);
    uint32_t node = probing->mesh->peers[probe->position].node;
    if (link && !target)
        dt_err_prefix(&err, "node %u", node);
    if (!target || visit(node, target, &err) < 0) {
        probe->err = err;
    } else if (probe->position == 0) {
        text_copy(probing->lead_address.text, sizeof probing->lead_address.text,
                  target->endpoint->host);
    }
}

int mesh_probe(struct mesh *mesh, struct address *master, struct dt_err *err)
{
    struct probing probing = {mesh, *master, .lead_address = {""}};
    size_t count = 0;
    for (size_t step = 1; step < mesh->count; step++) {
        size_t position = (mesh->position + step) % mesh->count;
        if (mesh->count <= ALL_PAIRS_UP_TO || step == 1 || position == 0)
            probing.probes[count++].position = position;
    }
    thread_each(count, probe_one, &probing);
    if (!*master->text)
        *master = probing.lead_address;
    for (size_t i = 0; i < count; i++) {
        if (probing.probes[i].err.code) {
            *err = probing.probes[i].err;
            return -1;
        }
    }
    return 0;
}
