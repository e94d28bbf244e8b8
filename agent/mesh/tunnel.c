/* One of the workers' connections, encrypted. A thread copies each way.
 *
 * The end of a direction is a frame of its own, so a connection that is cut, by anyone, is an error
 * for the worker and never looks like the end of the data. */
#include "agent/mesh/internal.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/io.h"

#define PIECE_BYTES (64 * KIB)
#define LOOK_UP_MS 250
#define LAST_WORDS_MS SECONDS(1)

enum piece_kind {
    PIECE_DATA = 1,
    PIECE_END = 2
};

struct tunnel {
    int fd;
    struct link *link;
    /* Held to read or write `fd`. Only one of them is told of a reset, and a read after that looks
     * like an orderly end. */
    struct monitor lock;
    bool broken, sent_all;
};

/* Wakes the other thread without telling the worker that the data has ended. */
static void give_up(struct tunnel *tunnel)
{
    HOLD(&tunnel->lock);
    tunnel->broken = true;
    shutdown(tunnel->fd, SHUT_RD);
    tunnel->link->ops->abort(tunnel->link);
}

static ssize_t transfer(struct tunnel *tunnel, char *data, size_t size, short direction)
{
    for (;;) {
        monitor_lock(&tunnel->lock);
        errno = ECONNABORTED;
        ssize_t moved = tunnel->broken        ? -1
                        : direction == POLLIN ? read(tunnel->fd, data, size)
                                              : write(tunnel->fd, data, size);
        bool must_wait = moved < 0 && errno == EAGAIN;
        tunnel->broken |= moved < 0 && errno == ECONNRESET;
        monitor_unlock(&tunnel->lock);
        if (!must_wait)
            return moved;
        io_wait(tunnel->fd, direction, direction == POLLIN ? NEVER : clock_after(LOOK_UP_MS));
    }
}

static void *copy_outwards(void *argument)
{
    struct tunnel *tunnel = argument;
    struct dt_err ignored;
    char piece[1 + PIECE_BYTES];
    for (ssize_t got = 1; got != 0;) {
        got = transfer(tunnel, piece + 1, PIECE_BYTES, POLLIN);
        piece[0] = got > 0 ? PIECE_DATA : PIECE_END;
        if (got < 0 ||
            tunnel->link->ops->send(tunnel->link, piece, 1 + (size_t)got, NEVER, &ignored) < 0) {
            give_up(tunnel);
            break;
        }
    }
    HOLD(&tunnel->lock);
    tunnel->sent_all = true;
    monitor_notify(&tunnel->lock);
    return NULL;
}

/* The worker has closed its socket. What it sent before that gets a moment to leave. */
static int worker_has_gone(struct tunnel *tunnel, struct dt_err *err)
{
    HOLD(&tunnel->lock);
    int64_t deadline = clock_after(LAST_WORDS_MS);
    while (!tunnel->sent_all && !tunnel->broken && monitor_wait(&tunnel->lock, deadline)) {
    }
    return dt_fail(err, DT_EUNAVAILABLE, NULL, "the worker has closed its socket");
}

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
        for (size_t done = 1; done < piece.len;) {
            ssize_t written = transfer(tunnel, piece.data + done, piece.len - done, POLLOUT);
            if (written < 0)
                return worker_has_gone(tunnel, err);
            done += (size_t)written;
        }
    }
}

void tunnel_run(struct mesh *mesh, size_t position, int fd, struct link *link)
{
    AUTO(mesh_unwatch) struct watched near, far;
    mesh_watch(mesh, &near, fd, WATCH_TUNNEL);
    mesh_watch(mesh, &far, link->fd, WATCH_TUNNEL);
    link->frame_limit = 1 + PIECE_BYTES;
    struct tunnel tunnel = {fd, link, .broken = false};
    monitor_init(&tunnel.lock);
    pthread_t outwards;
    struct dt_err err = {DT_ELIMIT, "cannot start a thread", ""};
    bool started = thread_try_start(&outwards, copy_outwards, &tunnel);
    if (!started || copy_inwards(&tunnel, 2 * mesh->spec->node_timeout_ms, &err) < 0) {
        give_up(&tunnel);
        if (err.code != DT_EUNAVAILABLE) /* as when a worker at either end has died */
            mesh_note(mesh, "closed a connection with node %u: %s", mesh->peers[position].node,
                      err.msg);
    }
    if (started)
        pthread_join(outwards, NULL);
    monitor_destroy(&tunnel.lock);
    if (tunnel.broken) {
        net_reset_on_close(fd);
        net_reset_on_close(link->fd);
    }
}
