/* One run of the workers: what they are told, and what is forgotten between runs. */
#include "agent/mesh/internal.h"

#include <stdio.h>
#include <sys/socket.h>

#include "agent/embedded/embedded.h"
#include "agent/embedded/programs/worker_socket.h"
#include "common/env.h"

enum {
    PREPARED_UP_TO = 8 /* in a larger job, workers talk to few of the members */
};

struct address mesh_address(size_t position)
{
    struct address address;
    size_t number = position + 1;
    snprintf(address.text, sizeof address.text, "127.%d.%zu.%zu", MESH_NETWORK, number >> 8,
             number & 0xff);
    return address;
}

static void forget_last_round(struct mesh *mesh, uint32_t round, bool carry)
{
    HOLD(&mesh->lock);
    for (const struct watched *watched = mesh->watched; watched; watched = watched->next)
        if (watched->kind == WATCH_TUNNEL)
            shutdown(watched->fd, SHUT_RDWR);
    for (struct peer *peer = mesh->peers; peer < mesh->peers + mesh->count; peer++) {
        spares_drop(peer);
        /* The cut may have healed, and a relay is slower and billed twice. */
        if (peer == mesh->lost || (peer->route.kind == DT__ROUTE__ROUTE_RELAY && mesh->round))
            peer->route.kind = DT__ROUTE__ROUTE_NONE;
    }
    mesh->round = round;
    mesh->carrying = carry;
    mesh->round_over = mesh->closed;
    mesh->lost = NULL;
    mesh->listeners.len = 0;
    monitor_notify(&mesh->lock);
}

static int add_shim(struct mesh *mesh, struct pool *pool, struct strings *env, struct dt_err *err)
{
    const char *shim = embedded_path(pool, mesh->node->programs_folder, EMBEDDED_SHIM, err);
    if (!shim)
        return -1;
    const char *others = env_get(env, "LD_PRELOAD");
    env_set(pool, env, "LD_PRELOAD", "%s%s%s", others ? others : "", others && *others ? ":" : "",
            shim);
    env_set(pool, env, MESH_ADDRESS_VARIABLE, "%s", mesh_address(mesh->position).text);
    env_put(pool, env, "GLOO_SOCKET_IFNAME=" MESH_INTERFACE);
    env_put(pool, env, "NCCL_SOCKET_IFNAME==" MESH_INTERFACE);
    env_put(pool, env, "NCCL_SOCKET_FAMILY=AF_INET");
    env_put(pool, env, "NCCL_IB_DISABLE=1");
    /* Containers may share a host name and a boot id, and NCCL would then try shared memory. */
    env_set(pool, env, "NCCL_HOSTID", "dtrain-%s", mesh->node->node_id);
    return 0;
}

int mesh_begin_round(struct mesh *mesh, uint32_t round, bool carry, struct pool *pool,
                     struct strings *env, struct dt_err *err)
{
    forget_last_round(mesh, round, carry);
    if (worker_socket_open(mesh, err) < 0 || (carry && add_shim(mesh, pool, env, err) < 0))
        return -1;
    env_set(pool, env, WORKER_SOCKET_VARIABLE, "%s", mesh->worker_socket_name);
    /* Routes are found while the workers are still loading. */
    for (size_t i = 0; carry && i < mesh->count; i++) {
        if (i != mesh->position && (i == 0 || mesh->count <= PREPARED_UP_TO)) {
            struct link *none_yet = spares_take(mesh, i);
            link_free(&none_yet);
        }
    }
    return 0;
}

void mesh_end_round(struct mesh *mesh)
{
    HOLD(&mesh->lock);
    mesh->round_over = true;
    for (size_t i = 0; i < mesh->count; i++)
        spares_drop(&mesh->peers[i]);
    monitor_notify(&mesh->lock);
}

bool mesh_has_lost(struct mesh *mesh, uint32_t *node)
{
    HOLD(&mesh->lock);
    if (mesh->lost)
        *node = mesh->lost->node;
    return mesh->lost;
}
