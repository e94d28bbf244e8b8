/* A link's round trip and rate, as encrypted traffic between the agents gets them. */
#include "agent/mesh/internal.h"

#include <math.h>

#define FIND_ROUTE_MS SECONDS(5) /* no new search begins after this */
#define RETRY_MS 200
#define LOAD_MS 1500
#define LOAD_BYTES (256 * MIB) /* traffic is billed */
#define PIECE_BYTES (64 * KIB)
#define LOAD_PATIENCE_MS SECONDS(30)

enum {
    PINGS = 3,
    WARM_UP_SHARE = 3 /* the first third, in which TCP finds its pace, does not count */
};

int serve_measure(struct mesh *mesh, const struct rpc_request *request, struct dt_err *err)
{
    (void)mesh;
    int64_t began_at = clock_us();
    double bytes = 0;
    for (bool last = false; !last;) {
        AUTO(pool_free) struct pool pool = {0};
        const Dt__Load *load = rpc_expect(request->call, &pool, err);
        if (!load)
            return -1;
        if (load->warm_up)
            began_at = clock_us();
        else
            bytes += (double)load->data.len;
        last = load->last;
    }
    Dt__Load reply = DT__LOAD__INIT;
    reply.bytes_per_s = bytes * 1e6 / (double)(clock_us() - began_at + 1);
    return rpc_send(request->call, &reply, err);
}

static int measure_rate(struct link *link, double *bytes_per_s, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(rpc_call_free) struct rpc_call call = {0};
    if (rpc_begin(&call, link, "Measure", NULL, clock_after(LOAD_PATIENCE_MS), err) < 0)
        return -1;
    Dt__Load load = DT__LOAD__INIT;
    load.data = (ProtobufCBinaryData){PIECE_BYTES, pool_alloc(&pool, PIECE_BYTES)};
    int64_t began_at = clock_ms();
    for (size_t sent = 0; !load.last; sent += PIECE_BYTES) {
        int64_t spent = clock_ms() - began_at;
        load.warm_up = spent < LOAD_MS / WARM_UP_SHARE && sent < LOAD_BYTES / WARM_UP_SHARE;
        load.last = spent >= LOAD_MS || sent >= LOAD_BYTES;
        if (rpc_send(&call, &load, err) < 0)
            return -1;
    }
    const Dt__Load *reply = rpc_expect(&call, &pool, err);
    if (reply)
        *bytes_per_s = reply->bytes_per_s;
    return reply ? rpc_finish(&call, err) : -1;
}

static int measure_round_trip(struct link *link, double *least_ms, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    for (int i = 0; i < PINGS; i++) {
        int64_t began_at = clock_us();
        if (!rpc_greet(link, &pool, clock_after(REPLY_MS), err))
            return -1;
        *least_ms = fmin(*least_ms, (double)(clock_us() - began_at) / 1000);
    }
    return 0;
}

Dt__LinkResult *mesh_measure(struct mesh *mesh, size_t position, bool thorough, struct pool *pool)
{
    Dt__LinkResult *result = NEW_MESSAGE(pool, link_result);
    result->peer = (uint32_t)position;
    result->round_trip_ms = result->bytes_per_s = NAN;
    struct dt_err err;
    if (mesh_check_position(mesh, result->peer, &err) < 0) {
        result->problem = pool_string(pool, err.msg);
        return result;
    }
    /* The first search may be over before the other member has opened its lines. */
    int64_t deadline = clock_after(FIND_ROUTE_MS);
    AUTO(link_free) struct link *link = NULL;
    while (!(link = mesh_dial(mesh, position, ANY_ROUTE, &err)) && clock_left(deadline) &&
           !wakeup_wait(&mesh->closed_wakeup, clock_after(RETRY_MS))) {
    }
    if (!link || measure_round_trip(link, &result->round_trip_ms, &err) < 0 ||
        (thorough && measure_rate(link, &result->bytes_per_s, &err) < 0))
        result->problem = pool_string(pool, err.msg);
    struct route route = dial_route(mesh, position);
    result->route = link ? route.kind : DT__ROUTE__ROUTE_NONE;
    result->relay = (uint32_t)route.helper;
    return result;
}
