/* One of the workers' connections, encrypted. A thread copies each way.
 *
 * The end of a direction is a frame of its own, so a connection that is cut, by anyone, is an error
 * for the worker and never looks like the end of the data. */
#include "agent/mesh/internal.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/io.h"

#define PIECE_BYTES (64 * KIB)

enum piece_kind {
    PIECE_DATA = 1,
    PIECE_END = 2
};

struct tunnel {
    int fd;
    struct link *link;
    atomic_bool broken;
};

/* Wakes the other thread without telling the worker that the data has ended. */
static void give_up(struct tunnel *tunnel)
{
    tunnel->broken = true;
    shutdown(tunnel->fd, SHUT_RD);
    tunnel->link->ops->abort(tunnel->link);
}

static void *copy_outwards(void *argument)
{
    struct tunnel *tunnel = argument;
    struct dt_err ignored;
    char piece[1 + PIECE_BYTES];
    for (ssize_t got = 1; got != 0;) {
        got = read(tunnel->fd, piece + 1, PIECE_BYTES);
        if (got < 0 && errno == EAGAIN && io_wait(tunnel->fd, POLLIN, NEVER) == 0)
            continue;
        piece[0] = got > 0 ? PIECE_DATA : PIECE_END;
        if (got < 0 || tunnel->broken ||
            tunnel->link->ops->send(tunnel->link, piece, 1 + (size_t)got, NEVER, &ignored) < 0) {
            give_up(tunnel);
            break;
        }
    }
    return NULL;
}

/* Returns 1 if the worker has closed its socket. */
static int copy_inwards(struct tunnel *tunnel, int64_t patience_ms, struct dt_err *err)
{
    AUTO(buf_free) struct buf piece = {0};
    struct link *link = tunnel->link;
    for (;;) {
        /* A frame that has begun must end, or its length was altered. */
        io_wait(link->fd, POLLIN, NEVER);
        if (link->ops->receive(link, &piece, clock_after(patience_ms), err) < 0)
            return -1;
        if (piece.data[0] != PIECE_DATA) {
            shutdown(tunnel->fd, SHUT_WR);
            return 0;
        }
        if (io_write_all(tunnel->fd, piece.data + 1, piece.len - 1, NEVER) < 0)
            return 1;
    }
}

void tunnel_run(struct mesh *mesh, size_t position, int fd, struct link *link)
{
    AUTO(mesh_unwatch) struct watched near, far;
    mesh_watch(mesh, &near, fd, WATCH_TUNNEL);
    mesh_watch(mesh, &far, link->fd, WATCH_TUNNEL);
    link->frame_limit = 1 + PIECE_BYTES;
    struct tunnel tunnel = {fd, link, false};
    pthread_t outwards;
    struct dt_err err = {DT_ELIMIT, "cannot start a thread", ""};
    bool started = thread_try_start(&outwards, copy_outwards, &tunnel);
    if (!started || copy_inwards(&tunnel, 2 * mesh->spec->node_timeout_ms, &err) < 0) {
        give_up(&tunnel);
        if (err.code != DT_EUNAVAILABLE) /* as when the worker at the other end has died */
            mesh_note(mesh, "closed a connection with node %u: %s", mesh->peers[position].node,
                      err.msg);
    }
    if (started)
        pthread_join(outwards, NULL);
    if (tunnel.broken)
        net_reset_on_close(fd);
}
