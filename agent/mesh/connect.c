/* Both ends of a worker's connection to a worker on another node.
 *
 * The receiving agent connects to the real listener, so acceptance and refusal are the kernel's.
 * When encrypting, that connection carries the data. Otherwise it is only an accept token: the shim
 * knows it by its source address, and trades it for the socket that came from outside. */
#include "agent/mesh/internal.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sodium.h>
#include <sys/socket.h>

#include "agent/embedded/programs/worker_socket.h"
#include "common/io.h"
#include "common/text.h"

/* No new try begins after this, as NCCL cannot interrupt a connect(). */
#define CONNECT_MS SECONDS(15)
#define RETRY_MS 100
#define UNCLAIMED_MS SECONDS(30)

struct accept_token {
    struct accept_token *next;
    size_t position;
    uint32_t source_port;
    int bell_fd, outside_fd;
    bool ready, claimed;
};

static struct sockaddr_in socket_address(int network, size_t position, uint32_t port)
{
    uint32_t host = 127U << 24 | (uint32_t)network << 16 | (uint32_t)(position + 1);
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons((uint16_t)port), .sin_addr = {htonl(host)}};
}

static int bound_socket(int network, size_t position, struct dt_err *err)
{
    struct sockaddr_in source = socket_address(network, position, 0);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&source, sizeof source) == 0 &&
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0)
        return fd;
    io_close(&fd);
    return dt_fail_errno(err, "cannot make a socket");
}

static int connect_locally(int fd, size_t position, uint32_t port, struct dt_err *err)
{
    struct sockaddr_in target = socket_address(MESH_NETWORK, position, port);
    int failure = connect(fd, (struct sockaddr *)&target, sizeof target) < 0 ? errno : 0;
    if (failure == EINPROGRESS && io_wait(fd, POLLOUT, clock_after(REPLY_MS - SECONDS(1))) == 0)
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    errno = failure == EINPROGRESS ? ETIMEDOUT : failure;
    return failure ? dt_fail_errno(err, "port %u", port) : 0;
}

/* Gives the worker one end of a connection that looks as if it led to the member. */
static int hand_over_pair(struct mesh *mesh, int worker_socket_fd, size_t position,
                          struct dt_err *err)
{
    AUTO(io_close) int listener = net_listen(mesh_address(position).text, 0, err);
    AUTO(io_close) int theirs = listener < 0 ? -1 : bound_socket(MESH_NETWORK, mesh->position, err);
    if (theirs < 0 ||
        connect_locally(theirs, position, (uint32_t)net_local_port(listener), err) < 0)
        return -1;
    int ours = net_accept(listener, clock_after(REPLY_MS));
    if (ours < 0 || net_peer_port(ours) != net_local_port(theirs) ||
        !text_equal(net_peer_address(ours).text, net_local_address(theirs).text))
        dt_err_set(err, DT_EFAILED, NULL, "cannot make a pair of sockets");
    else if (worker_socket_hand_over(worker_socket_fd, theirs, err) == 0)
        return ours;
    io_close(&ours);
    return -1;
}

static struct link *request_port(struct mesh *mesh, size_t position, uint32_t port, uint64_t ticket,
                                 struct dt_err *err)
{
    Dt__ConnectRequest request = DT__CONNECT_REQUEST__INIT;
    request.caller = (uint32_t)mesh->position;
    request.port = port;
    request.ticket = ticket;
    monitor_lock(&mesh->lock);
    request.round = mesh->peers[position].used_round = mesh->round;
    monitor_unlock(&mesh->lock);
    int64_t deadline = clock_after(CONNECT_MS);
    do {
        struct link *link = spares_take(mesh, position);
        if (!link)
            link = mesh_dial(mesh, position, ANY_ROUTE, err);
        request.round_trip_ms = (uint32_t)round_trip_to(mesh, position);
        if (link && rpc_take_over(link, "Connect", &request, clock_after(REPLY_MS), err) == 0)
            return link;
        bool refused = link && !dt_err_is_transient(err);
        link_free(&link);
        if (refused)
            return NULL;
    } while (clock_left(deadline) && !wakeup_wait(&mesh->closed_wakeup, clock_after(RETRY_MS)));
    return NULL;
}

int connect_outwards(struct mesh *mesh, int worker_socket_fd, size_t position, uint32_t port,
                     struct dt_err *err)
{
    uint64_t ticket;
    randombytes_buf(&ticket, sizeof ticket);
    AUTO(link_free) struct link *link = request_port(mesh, position, port, ticket, err);
    if (!link) {
        /* The worker sees only "connection refused", which is routine while others start. */
        if (err->code != DT_ESTATE)
            mesh_note(mesh, "a worker cannot connect to node %u: %s", mesh->peers[position].node,
                      err->msg);
        return -1;
    }
    if (mesh->spec->mesh_in_clear)
        return worker_socket_hand_over(worker_socket_fd, link->fd, err);
    AUTO(io_close) int fd = hand_over_pair(mesh, worker_socket_fd, position, err);
    if (fd < 0)
        return -1;
    shutdown(worker_socket_fd, SHUT_RDWR);
    tunnel_run(mesh, position, ticket, fd, link);
    return 0;
}

static struct accept_token *find_accept_token(struct mesh *mesh, size_t position,
                                              uint32_t source_port)
{
    struct accept_token *bell = mesh->accept_tokens;
    while (bell &&
           (bell->position != position || bell->source_port != source_port || bell->claimed))
        bell = bell->next;
    return bell;
}

int connect_claim(struct mesh *mesh, int worker_socket_fd, size_t position, uint32_t source_port,
                  struct dt_err *err)
{
    HOLD(&mesh->lock);
    int64_t deadline = clock_after(REPLY_MS);
    struct accept_token *bell;
    while ((bell = find_accept_token(mesh, position, source_port)) && !bell->ready &&
           monitor_wait(&mesh->lock, deadline)) {
    }
    if (!bell || !bell->ready)
        return dt_fail(err, DT_ENOTFOUND, NULL, "no such connection is waiting");
    bell->claimed = true;
    shutdown(bell->bell_fd, SHUT_RD); /* wakes the thread that has to let go of the socket */
    return worker_socket_hand_over(worker_socket_fd, bell->outside_fd, err);
}

static void take_down(struct accept_token *bell, struct mesh *mesh)
{
    HOLD(&mesh->lock);
    struct accept_token **at = &mesh->accept_tokens;
    while (*at != bell)
        at = &(*at)->next;
    *at = bell->next;
    monitor_notify(&mesh->lock);
}

static int ring(struct mesh *mesh, struct rpc_call *call, const Dt__ConnectRequest *request, int fd,
                struct dt_err *err)
{
    monitor_lock(&mesh->lock);
    struct accept_token bell = {
        mesh->accept_tokens, request->caller, (uint32_t)net_local_port(fd), fd,
        call->link->fd,      .ready = false};
    mesh->accept_tokens = &bell;
    monitor_unlock(&mesh->lock);
    bool rung = connect_locally(fd, mesh->position, request->port, err) == 0 &&
                rpc_send_empty(call, err) == 0;
    if (rung) {
        AUTO(mesh_unwatch) struct watched watched;
        mesh_watch(mesh, &watched, fd, WATCH_TUNNEL);
        monitor_lock(&mesh->lock);
        bell.ready = true; /* from now on the worker may write */
        monitor_notify(&mesh->lock);
        monitor_unlock(&mesh->lock);
        if (io_wait(fd, POLLIN, clock_after(UNCLAIMED_MS)) < 0) {
            mesh_note(mesh,
                      "a worker has not taken a connection to its port %u; it may have "
                      "lost the mesh's LD_PRELOAD",
                      request->port);
            io_wait(fd, POLLIN, NEVER);
        }
    }
    take_down(&bell, mesh);
    return rung ? RPC_TAKEN : -1;
}

static int admit(struct mesh *mesh, const Dt__ConnectRequest *request, struct dt_err *err)
{
    if (mesh_check_position(mesh, request->caller, err) < 0)
        return -1;
    monitor_lock(&mesh->lock);
    bool running = mesh->carrying && mesh->round == request->round && !mesh->round_over;
    mesh->peers[request->caller].used_round = request->round;
    monitor_unlock(&mesh->lock);
    if (!running)
        return dt_fail(err, DT_ESTATE, NULL, "its workers are not running");
    return listeners_check(mesh, request->port, err);
}

/* A transient code would make the caller try again, where the worker needs a prompt refusal. */
static int refuse(struct dt_err *err)
{
    if (dt_err_is_transient(err))
        err->code = DT_ESTATE;
    return -1;
}

int serve_connect(struct mesh *mesh, const struct rpc_request *request, struct dt_err *err)
{
    const Dt__ConnectRequest *asked = request->message;
    struct link *link = request->call->link;
    bool in_clear = mesh->spec->mesh_in_clear;
    if (admit(mesh, asked, err) < 0)
        return refuse(err);
    mesh_keep_alive(mesh, link->fd);
    round_trip_learn(mesh, asked->caller, asked->round_trip_ms);
    AUTO(io_close)
    int fd = bound_socket(in_clear ? ACCEPT_TOKEN_NETWORK : MESH_NETWORK, asked->caller, err);
    if (fd < 0)
        return -1;
    if (in_clear)
        return ring(mesh, request->call, asked, fd, err) < 0 ? refuse(err) : RPC_TAKEN;
    if (connect_locally(fd, mesh->position, asked->port, err) < 0 ||
        rpc_send_empty(request->call, err) < 0)
        return refuse(err);
    tunnel_run(mesh, asked->caller, asked->ticket, fd, link);
    return RPC_TAKEN;
}
