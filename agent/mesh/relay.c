/* Passing bytes between two members that cannot meet. */
#include "agent/mesh/internal.h"

#include "common/io.h"

#define RELAY_REPLY_MS SECONDS(12) /* the helper may have to find its own route first */

int relay_request(size_t position, struct link *helper, struct dt_err *err)
{
    Dt__Position request = DT__POSITION__INIT;
    request.position = (uint32_t)position;
    if (rpc_take_over(helper, "Relay", &request, clock_after(RELAY_REPLY_MS), err) < 0)
        return -1;
    int fd = helper->fd;
    helper->fd = -1;
    return fd;
}

int serve_renew(struct mesh *mesh, const struct rpc_request *request, struct dt_err *err)
{
    return rpc_send_empty(request->call, err) < 0 ? -1 : mesh_renew(mesh, request->call->link->fd);
}

int serve_relay(struct mesh *mesh, const struct rpc_request *request, struct dt_err *err)
{
    uint32_t position = ((const Dt__Position *)request->message)->position;
    if (mesh_check_position(mesh, position, err) < 0)
        return -1;
    /* The handshake before Renew shows that the right machine is at the other end. */
    AUTO(link_free) struct link *onward = dial_unaided(mesh, position, err);
    if (!onward ||
        rpc_take_over(onward, "Renew", &(Dt__Empty)DT__EMPTY__INIT, clock_after(REPLY_MS), err) <
            0 ||
        rpc_send_empty(request->call, err) < 0)
        return -1;
    int inward = request->call->link->fd;
    mesh_keep_alive(mesh, inward);
    AUTO(mesh_unwatch) struct watched one, other;
    mesh_watch(mesh, &one, inward, WATCH_RELAY);
    mesh_watch(mesh, &other, onward->fd, WATCH_RELAY);
    if (io_join(inward, onward->fd) < 0) {
        net_reset_on_close(inward);
        net_reset_on_close(onward->fd);
    }
    return RPC_TAKEN;
}
