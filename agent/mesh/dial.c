/* Finding a route to a member: direct, by its calling back, or through a third.
 *
 * Every route ends in a handshake with the member itself, so a helper learns nothing. */
#include "agent/mesh/internal.h"

#include <unistd.h>

#include "common/text.h"
#include "proto/stream_link.h"

#define HANDSHAKE_MS SECONDS(4)

enum {
    MOST_HELPERS = 6,
    MOST_ENDPOINTS = NET_RACE_LIMIT / 2
};

static bool same_endpoints(const Dt__Member *member, Dt__Endpoint *const *endpoints, size_t count)
{
    for (size_t i = 0; i < count && member->n_endpoints == count; i++)
        if (!text_equal(member->endpoints[i]->host, endpoints[i]->host) ||
            member->endpoints[i]->port != endpoints[i]->port)
            return false;
    return member->n_endpoints == count;
}

void mesh_learn_endpoints(struct mesh *mesh, size_t position, Dt__Endpoint *const *endpoints,
                          size_t count)
{
    HOLD(&mesh->lock);
    Dt__Member member = *mesh->peers[position].member;
    member.endpoints = (Dt__Endpoint **)endpoints;
    member.n_endpoints = MIN(count, MOST_ENDPOINTS);
    if (!same_endpoints(mesh->peers[position].member, endpoints, member.n_endpoints))
        mesh->peers[position].member = message_copy(&mesh->pool, &member);
}

/* Earlier copies stay in the pool, so this one remains valid. */
static const Dt__Member *known_member(struct mesh *mesh, size_t position)
{
    HOLD(&mesh->lock);
    return mesh->peers[position].member;
}

int serve_locate(struct mesh *mesh, const struct rpc_request *request, struct dt_err *err)
{
    uint32_t position = ((const Dt__Position *)request->message)->position;
    if (mesh_check_position(mesh, position, err) < 0)
        return -1;
    return rpc_send(request->call, known_member(mesh, position), err);
}

/* With no coordinator, only the lead knows where the others are. */
static void locate(struct mesh *mesh, size_t position)
{
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err ignored;
    Dt__Position request = DT__POSITION__INIT;
    request.position = (uint32_t)position;
    AUTO(link_free) struct link *lead = dial_direct(mesh, 0, &ignored);
    const Dt__Member *found =
        lead ? rpc_unary(lead, "Locate", &request, &pool, clock_after(REPLY_MS), &ignored) : NULL;
    if (found)
        mesh_learn_endpoints(mesh, position, found->endpoints, found->n_endpoints);
}

static struct link *shake_hands(struct mesh *mesh, size_t position, int fd, Dt__Route kind,
                                struct dt_err *err)
{
    if (fd < 0)
        return NULL;
    AUTO(pool_free) struct pool pool = {0};
    mesh_keep_alive(mesh, fd);
    struct link *link =
        stream_link_open(fd, mesh->role, mesh_key(mesh), mesh->peers[position].node_id,
                         clock_after(HANDSHAKE_MS), err);
    int64_t began_at = clock_ms();
    if (!link || !rpc_greet(link, &pool, clock_after(HANDSHAKE_MS), err)) {
        link_free(&link);
        return NULL;
    }
    int64_t spent = clock_ms() - began_at;
    round_trip_learn(mesh, position,
                     kind == DT__ROUTE__ROUTE_RELAY ? spent : round_trip_of(fd, spent));
    return link;
}

/* Containers on different hosts often have the same address. */
static bool leads_back_here(const struct mesh *mesh, int fd)
{
    return net_peer_port(fd) == mesh->node->listener.port &&
           text_equal(net_peer_address(fd).text, net_local_address(fd).text);
}

static struct link *dial_endpoints(struct mesh *mesh, size_t position, const Dt__Member *member,
                                   struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(net_race_end) struct net_race race = {0};
    struct strings places = {0};
    for (size_t i = 0; i < member->n_endpoints; i++) {
        const Dt__Endpoint *endpoint = member->endpoints[i];
        net_race_add(&race, endpoint->host, (int)endpoint->port);
        strings_add(&pool, &places,
                    pool_printf(&pool, "%s port %u", endpoint->host, endpoint->port));
    }
    /* A private address may belong to some other machine here; only the handshake can tell. */
    struct dt_err refusal = {0};
    int64_t deadline = clock_after(DIAL_MS);
    for (int fd; (fd = net_race_next(&race, deadline, err)) >= 0;) {
        struct link *link = NULL;
        if (leads_back_here(mesh, fd))
            close(fd);
        else if ((link = shake_hands(mesh, position, fd, DT__ROUTE__ROUTE_DIRECT, &refusal)))
            return link;
    }
    if (refusal.code)
        *err = refusal;
    dt_err_prefix(err, "node %u%s%s", member->index, places.count ? " at " : "",
                  strings_join(&pool, &places, ", "));
    return NULL;
}

struct link *dial_direct(struct mesh *mesh, size_t position, struct dt_err *err)
{
    const Dt__Member *member = known_member(mesh, position);
    struct link *link = dial_endpoints(mesh, position, member, err);
    if (link || !mesh->spec->standalone || position == 0 || mesh->position == 0)
        return link;
    locate(mesh, position);
    const Dt__Member *located = known_member(mesh, position);
    return located == member ? NULL : dial_endpoints(mesh, position, located, err);
}

struct route dial_route(struct mesh *mesh, size_t position)
{
    HOLD(&mesh->lock);
    return mesh->peers[position].route;
}

static void remember(struct mesh *mesh, size_t position, struct route route)
{
    monitor_lock(&mesh->lock);
    struct peer *peer = &mesh->peers[position];
    Dt__Route before = peer->route.kind;
    peer->route = route;
    monitor_unlock(&mesh->lock);
    if (route.kind == before)
        return;
    if (route.kind == DT__ROUTE__ROUTE_CALLBACK)
        mesh_note(mesh, "node %u cannot be dialled from here, so it calls back", peer->node);
    if (route.kind == DT__ROUTE__ROUTE_RELAY)
        mesh_note(mesh, "node %u cannot be met from here, so node %u relays", peer->node,
                  mesh->peers[route.helper].node);
}

static struct link *dial_by(struct mesh *mesh, size_t position, struct route route,
                            struct dt_err *err)
{
    AUTO(link_free) struct link *helper = NULL;
    struct link *link;
    if (route.kind == DT__ROUTE__ROUTE_DIRECT)
        link = dial_direct(mesh, position, err);
    else if (route.helper != mesh->position && !(helper = dial_unaided(mesh, route.helper, err)))
        link = NULL;
    else if (route.kind == DT__ROUTE__ROUTE_CALLBACK)
        link = shake_hands(mesh, position, callback_request(mesh, position, helper, err),
                           route.kind, err);
    else
        link = shake_hands(mesh, position, relay_request(position, helper, err), route.kind, err);
    if (link)
        remember(mesh, position, route);
    return link;
}

struct link *dial_unaided(struct mesh *mesh, size_t position, struct dt_err *err)
{
    struct route routes[] = {{DT__ROUTE__ROUTE_DIRECT, mesh->position},
                             {DT__ROUTE__ROUTE_CALLBACK, mesh->position}};
    struct dt_err less_telling;
    bool calls_back = dial_route(mesh, position).kind == DT__ROUTE__ROUTE_CALLBACK;
    struct link *link = calls_back ? dial_by(mesh, position, routes[1], &less_telling) : NULL;
    if (!link)
        link = dial_by(mesh, position, routes[0], err);
    return link || calls_back ? link : dial_by(mesh, position, routes[1], &less_telling);
}

static struct link *dial_with_help(struct mesh *mesh, size_t position, Dt__Route kind)
{
    for (size_t helper = 0, asked = 0; helper < mesh->count && asked < MOST_HELPERS; helper++) {
        if (helper == position || helper == mesh->position)
            continue;
        asked++;
        struct dt_err err;
        struct link *link = dial_by(mesh, position, (struct route){kind, helper}, &err);
        if (link || err.code == DT_ECANCELLED) /* it was summoned, and did not come */
            return link;
    }
    return NULL;
}

struct link *mesh_dial(struct mesh *mesh, size_t position, enum dialling dialling,
                       struct dt_err *err)
{
    struct route known = dial_route(mesh, position);
    bool aided = known.kind != DT__ROUTE__ROUTE_NONE && known.helper != mesh->position;
    struct link *link = aided ? dial_by(mesh, position, known, err) : NULL;
    if (link || (link = dial_unaided(mesh, position, err)) || dialling == KNOWN_ROUTES)
        return link;
    link = dial_with_help(mesh, position, DT__ROUTE__ROUTE_CALLBACK);
    if (!link)
        link = dial_with_help(mesh, position, DT__ROUTE__ROUTE_RELAY);
    /* A member that refused us may only have come up since. */
    struct link *direct =
        link && err->code != DT_ETIMEOUT ? dial_direct(mesh, position, err) : NULL;
    if (!direct)
        return link;
    remember(mesh, position, (struct route){DT__ROUTE__ROUTE_DIRECT, mesh->position});
    link_free(&link);
    return direct;
}
