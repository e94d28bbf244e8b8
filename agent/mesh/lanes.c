/* More links for a tunnel whose data would not fit in the window of one.
 *
 * A TCP connection has at most its buffers in flight, which by Linux's defaults hold about 3 MiB of
 * data, and only the machine's owner can raise that. So the sending end dials another link, by any
 * route, for each LANE_BYTES that it sends in a round trip. Such a lane carries data one way. */
#include "agent/mesh/tunnel.h"

#define LANE_BYTES (2 * MIB)
#define SHORTEST_ROUND_TRIP_MS 5 /* below it the processor is the limit, and not the window */
#define REST_MS SECONDS(30)      /* after a lane could not be had */

enum {
    METERED_TRIPS = 4, /* enough that merely filling the send buffer does not count */
    MOST_ADDED = 7,
    MOST_IN_MESH = 64 /* in and out together; each has two buffers of a piece */
};

/* These two with the mesh's lock held. */
static struct tunnel *find_tunnel(struct mesh *mesh, uint64_t ticket)
{
    struct tunnel *tunnel = mesh->tunnels;
    while (tunnel && tunnel->ticket != ticket)
        tunnel = tunnel->next;
    return tunnel;
}

static struct tunnel *find_room(struct mesh *mesh, uint64_t ticket)
{
    return mesh->added_lanes < MOST_IN_MESH ? find_tunnel(mesh, ticket) : NULL;
}

static bool join(struct mesh *mesh, uint64_t ticket, struct lane *lane)
{
    HOLD(&mesh->lock);
    if (!(lane->tunnel = find_room(mesh, ticket)))
        return false;
    mesh->added_lanes++;
    tunnel_join(lane);
    return true;
}

static void leave(struct mesh *mesh, struct lane *lane)
{
    HOLD(&mesh->lock);
    mesh->added_lanes--;
    tunnel_leave(lane);
}

int serve_widen(struct mesh *mesh, const struct rpc_request *request, struct dt_err *err)
{
    struct lane lane = {.link = request->call->link, .direction = INWARDS};
    if (!join(mesh, ((const Dt__Ticket *)request->message)->ticket, &lane))
        return dt_fail(err, DT_ESTATE, NULL, "that connection takes no more lanes");
    AUTO(mesh_unwatch) struct watched watched;
    mesh_watch(mesh, &watched, lane.link->fd, WATCH_TUNNEL);
    mesh_keep_alive(mesh, lane.link->fd);
    if (rpc_send_empty(request->call, err) == 0)
        tunnel_copy(&lane);
    leave(mesh, &lane);
    return RPC_TAKEN;
}

static void become_wide(struct tunnel *tunnel)
{
    HOLD(&tunnel->lock);
    tunnel->is_wide = true;
    pacing_raise(tunnel, LANE_BYTES);
}

/* The tunnel is not held meanwhile, as its end must not wait for a dial. */
static struct link *dial_lane(struct mesh *mesh, uint64_t ticket)
{
    monitor_lock(&mesh->lock);
    const struct tunnel *tunnel = find_room(mesh, ticket);
    size_t position = tunnel ? tunnel->position : mesh->position;
    monitor_unlock(&mesh->lock);
    struct dt_err ignored;
    return position == mesh->position ? NULL : mesh_dial(mesh, position, ANY_ROUTE, &ignored);
}

static bool run_lane(struct mesh *mesh, uint64_t ticket)
{
    AUTO(link_free) struct link *link = dial_lane(mesh, ticket);
    struct lane lane = {.link = link, .direction = OUTWARDS};
    if (!link || !join(mesh, ticket, &lane))
        return false;
    AUTO(mesh_unwatch) struct watched watched;
    mesh_watch(mesh, &watched, link->fd, WATCH_TUNNEL);
    Dt__Ticket request = DT__TICKET__INIT;
    request.ticket = ticket;
    /* To the other end, giving up on a call that it has granted is a cut. So be slow to. */
    int64_t deadline = clock_after(2 * mesh->spec->node_timeout_ms);
    struct dt_err ignored;
    bool is_granted = rpc_take_over(link, "Widen", &request, deadline, &ignored) == 0;
    if (is_granted) {
        become_wide(lane.tunnel);
        tunnel_copy(&lane);
    }
    leave(mesh, &lane);
    return is_granted;
}

static void do_without(struct mesh *mesh, uint64_t ticket)
{
    monitor_lock(&mesh->lock);
    struct tunnel *tunnel = find_tunnel(mesh, ticket);
    if (tunnel) {
        HOLD(&tunnel->lock);
        tunnel->meter.added--;
        tunnel->meter.resting_until = clock_after(REST_MS);
    }
    monitor_unlock(&mesh->lock);
}

static void add_lane(struct mesh *mesh, size_t ticket)
{
    if (!run_lane(mesh, ticket))
        do_without(mesh, ticket);
}

static size_t count_missing(struct tunnel *tunnel, size_t bytes)
{
    HOLD(&tunnel->lock);
    int64_t now = clock_ms(), spent = now - tunnel->meter.since;
    tunnel->meter.bytes += bytes;
    if (tunnel->is_wide)
        pacing_tend(tunnel, now);
    if (spent < METERED_TRIPS * tunnel->round_trip_ms)
        return 0;
    size_t in_flight = tunnel->meter.bytes * (size_t)tunnel->round_trip_ms / (size_t)spent;
    size_t wanted = MIN(in_flight / LANE_BYTES, MOST_ADDED), had = tunnel->meter.added;
    tunnel->meter.since = now;
    tunnel->meter.bytes = 0;
    if (wanted <= had || now < tunnel->meter.resting_until) {
        /* With no more lanes to be had, these may go as fast as their buffers let them. */
        if (tunnel->is_wide && in_flight / (had + 1) > tunnel->pace.lane_bytes)
            pacing_raise(tunnel, in_flight / (had + 1));
        return 0;
    }
    tunnel->meter.added = wanted;
    return wanted - had;
}

void lanes_meter(struct tunnel *tunnel, size_t bytes)
{
    if (tunnel->round_trip_ms < SHORTEST_ROUND_TRIP_MS)
        return;
    for (size_t missing = count_missing(tunnel, bytes); missing; missing--)
        if (!mesh_spawn(tunnel->mesh, add_lane, tunnel->ticket))
            do_without(tunnel->mesh, tunnel->ticket);
}
