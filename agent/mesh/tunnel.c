/* Copying a worker's bytes over a tunnel's lanes, of which the first link has one each way.
 *
 * Whichever lane has room takes the next piece, and at the far end each waits for its piece's turn.
 * Every lane ends with a piece of its own, so one that is cut, by anyone, is an error for the
 * worker and never looks like the end of the data. */
#include "agent/mesh/tunnel.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/io.h"

#define PIECE_BYTES (64 * KIB)
#define LOOK_UP_MS 250
#define STALL_MS SECONDS(1)
#define LAST_WORDS_MS SECONDS(1)

enum piece_kind {
    PIECE_DATA = 1,
    PIECE_END = 2,
    PIECE_NUMBERED = 4 /* added to either; the number comes last */
};

enum {
    NUMBER_BYTES = sizeof(uint32_t),
    LARGEST_PIECE = 1 + PIECE_BYTES + NUMBER_BYTES
};

/* Wakes the other threads without telling the worker that the data has ended. */
static void give_up(struct tunnel *tunnel)
{
    HOLD(&tunnel->lock);
    tunnel->broken = true;
    shutdown(tunnel->fd, SHUT_RD);
    for (const struct lane *lane = tunnel->lanes; lane; lane = lane->next)
        lane->link->ops->abort(lane->link);
    monitor_notify(&tunnel->lock);
}

/* With the lock held, which it lets go of while it waits. */
static ssize_t transfer(struct tunnel *tunnel, char *data, size_t size, short direction)
{
    while (!tunnel->broken) {
        ssize_t moved =
            direction == POLLIN ? read(tunnel->fd, data, size) : write(tunnel->fd, data, size);
        tunnel->broken |= moved < 0 && errno == ECONNRESET;
        if (moved >= 0 || errno != EAGAIN)
            return moved;
        monitor_unlock(&tunnel->lock);
        io_wait(tunnel->fd, direction, direction == POLLIN ? NEVER : clock_after(LOOK_UP_MS));
        monitor_lock(&tunnel->lock);
    }
    return -1;
}

/* Returns its size, or 0 on failure. It is numbered before another lane can read what follows. */
static size_t take_piece(struct tunnel *tunnel, char piece[LARGEST_PIECE])
{
    HOLD(&tunnel->lock);
    ssize_t got = transfer(tunnel, piece + 1, PIECE_BYTES, POLLIN);
    if (got < 0)
        return 0;
    piece[0] = (char)((got ? PIECE_DATA : PIECE_END) | (tunnel->is_wide ? PIECE_NUMBERED : 0));
    le_put(piece + 1 + got, tunnel->next_out++, NUMBER_BYTES);
    return 1 + (size_t)got + (tunnel->is_wide ? NUMBER_BYTES : 0);
}

static int copy_outwards(struct tunnel *tunnel, struct link *link)
{
    struct dt_err ignored;
    char piece[LARGEST_PIECE];
    do {
        io_wait(link->fd, POLLOUT, NEVER);
        size_t size = take_piece(tunnel, piece);
        if (!size || link->ops->send(link, piece, size, NEVER, &ignored) < 0)
            return -1;
        lanes_meter(tunnel, size);
    } while (piece[0] & PIECE_DATA);
    return 0;
}

static bool is_sending(const struct tunnel *tunnel)
{
    const struct lane *lane = tunnel->lanes;
    while (lane && lane->direction != OUTWARDS)
        lane = lane->next;
    return lane;
}

/* With the lock held. What the worker sent before it closed its socket gets a moment to leave. */
static int worker_has_gone(struct tunnel *tunnel, struct dt_err *err)
{
    int64_t deadline = clock_after(LAST_WORDS_MS);
    while (is_sending(tunnel) && !tunnel->broken && monitor_wait(&tunnel->lock, deadline)) {
    }
    return dt_fail(err, DT_EUNAVAILABLE, NULL, "the worker has closed its socket");
}

/* The worker may take as long as it likes to read, but another lane may not to bring a piece. If
 * only the sender knows that lane to be cut, it says so by resetting this one. */
static int await_turn(struct tunnel *tunnel, const struct link *link, uint32_t number,
                      int64_t patience_ms, struct dt_err *err)
{
    HOLD(&tunnel->lock);
    int64_t deadline = clock_after(patience_ms);
    while (!tunnel->broken && (tunnel->next_in != number || tunnel->is_delivering)) {
        uint32_t awaited = tunnel->next_in;
        if (monitor_wait(&tunnel->lock, clock_after(STALL_MS)) || tunnel->is_delivering ||
            tunnel->next_in != awaited)
            deadline = clock_after(patience_ms);
        else if (io_wait(link->fd, 0, clock_ms()) == 0)
            return dt_fail(err, DT_EUNAVAILABLE, NULL, "the other end has given up");
        else if (!clock_left(deadline))
            return dt_fail(err, DT_ETIMEOUT, NULL, "one of its lanes has fallen silent");
    }
    if (tunnel->broken)
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "another lane has failed");
    tunnel->is_delivering = true;
    return 0;
}

static int deliver(struct tunnel *tunnel, const struct buf *piece, struct dt_err *err)
{
    HOLD(&tunnel->lock);
    bool is_data = piece->data[0] & PIECE_DATA;
    if (!is_data)
        shutdown(tunnel->fd, SHUT_WR);
    for (size_t done = 1; is_data && done < piece->len;) {
        ssize_t written = transfer(tunnel, piece->data + done, piece->len - done, POLLOUT);
        if (written < 0)
            return worker_has_gone(tunnel, err);
        done += (size_t)written;
    }
    tunnel->is_delivering = false;
    tunnel->next_in++;
    monitor_notify(&tunnel->lock);
    return 0;
}

static int copy_inwards(struct tunnel *tunnel, struct link *link, struct dt_err *err)
{
    AUTO(buf_free) struct buf piece = {0};
    int64_t patience_ms = 2 * tunnel->mesh->spec->node_timeout_ms;
    link->frame_limit = LARGEST_PIECE;
    for (uint32_t number = 0;; number++) {
        /* A frame that has begun must end, or its length was altered. */
        io_wait(link->fd, POLLIN, NEVER);
        if (link->ops->receive(link, &piece, clock_after(patience_ms), err) < 0)
            return -1;
        int kind = piece.data[0] & ~PIECE_NUMBERED;
        if (kind != PIECE_DATA && kind != PIECE_END)
            return dt_fail(err, DT_EPROTO, NULL, "a piece is of no known kind");
        if (piece.data[0] & PIECE_NUMBERED) {
            if (piece.len <= NUMBER_BYTES)
                return dt_fail(err, DT_EPROTO, NULL, "a piece lacks its number");
            piece.len -= NUMBER_BYTES;
            number = (uint32_t)le_get(piece.data + piece.len, NUMBER_BYTES);
        }
        if (await_turn(tunnel, link, number, patience_ms, err) < 0 ||
            deliver(tunnel, &piece, err) < 0)
            return -1;
        if (!(piece.data[0] & PIECE_DATA))
            return 0;
    }
}

void tunnel_copy(struct lane *lane)
{
    struct tunnel *tunnel = lane->tunnel;
    struct dt_err err = {DT_EUNAVAILABLE, "", ""};
    if ((lane->direction == OUTWARDS ? copy_outwards(tunnel, lane->link)
                                     : copy_inwards(tunnel, lane->link, &err)) == 0)
        return;
    give_up(tunnel);
    net_reset_on_close(lane->link->fd);
    if (err.code != DT_EUNAVAILABLE) /* as when a worker at either end has died */
        mesh_note(tunnel->mesh, "closed a connection with node %u: %s",
                  tunnel->mesh->peers[tunnel->position].node, err.msg);
}

void tunnel_join(struct lane *lane)
{
    HOLD(&lane->tunnel->lock);
    lane->next = lane->tunnel->lanes;
    lane->tunnel->lanes = lane;
    if (lane->tunnel->broken)
        lane->link->ops->abort(lane->link);
}

void tunnel_leave(struct lane *lane)
{
    HOLD(&lane->tunnel->lock);
    struct lane **at = &lane->tunnel->lanes;
    while (*at != lane)
        at = &(*at)->next;
    *at = lane->next;
    monitor_notify(&lane->tunnel->lock);
}

static void *run_lane(void *lane)
{
    tunnel_copy(lane);
    tunnel_leave(lane);
    return NULL;
}

static void open_to_lanes(struct tunnel *tunnel)
{
    HOLD(&tunnel->mesh->lock);
    tunnel->next = tunnel->mesh->tunnels;
    tunnel->mesh->tunnels = tunnel;
}

static void close_to_lanes(struct tunnel *tunnel)
{
    HOLD(&tunnel->mesh->lock);
    struct tunnel **at = &tunnel->mesh->tunnels;
    while (*at != tunnel)
        at = &(*at)->next;
    *at = tunnel->next;
}

static void await_lanes(struct tunnel *tunnel)
{
    HOLD(&tunnel->lock);
    while (tunnel->lanes)
        monitor_wait(&tunnel->lock, NEVER);
}

void tunnel_run(struct mesh *mesh, size_t position, uint64_t ticket, int fd, struct link *link)
{
    AUTO(mesh_unwatch) struct watched near, far;
    mesh_watch(mesh, &near, fd, WATCH_TUNNEL);
    mesh_watch(mesh, &far, link->fd, WATCH_TUNNEL);
    struct tunnel tunnel = {.mesh = mesh,
                            .position = position,
                            .ticket = ticket,
                            .fd = fd,
                            .round_trip_ms = round_trip_to(mesh, position)};
    monitor_init(&tunnel.lock);
    struct lane outwards = {NULL, &tunnel, link, OUTWARDS},
                inwards = {NULL, &tunnel, link, INWARDS};
    tunnel_join(&outwards);
    tunnel_join(&inwards);
    open_to_lanes(&tunnel);
    pthread_t sender;
    bool started = thread_try_start(&sender, run_lane, &outwards);
    if (!started) {
        mesh_note(mesh, "closed a connection with node %u: cannot start a thread",
                  mesh->peers[position].node);
        give_up(&tunnel);
        tunnel_leave(&outwards);
    }
    run_lane(&inwards);
    if (started)
        pthread_join(sender, NULL);
    close_to_lanes(&tunnel);
    await_lanes(&tunnel);
    monitor_destroy(&tunnel.lock);
    if (tunnel.broken) {
        net_reset_on_close(fd);
        net_reset_on_close(link->fd);
    }
}
