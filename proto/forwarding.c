#include "proto/forwarding.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/thread.h"

#define PIECE_BYTES (32 * KIB)
#define LIFE_SIGN_MS SECONDS(10)
#define PATIENCE_MS MINUTES(10) /* for a reader that has paused, or a laptop that has gone */

struct forwarding {
    struct rpc_call *call;
    int fd;
};

static void *copy_outwards(void *argument)
{
    const struct forwarding *way = argument;
    uint8_t data[PIECE_BYTES];
    for (Dt__Forwarded piece = DT__FORWARDED__INIT; !piece.last;) {
        io_wait(way->fd, POLLIN, clock_after(LIFE_SIGN_MS));
        ssize_t got = read(way->fd, data, sizeof data);
        piece.data = (ProtobufCBinaryData){(size_t)MAX(got, 0), data};
        piece.last = got == 0 || (got < 0 && errno != EAGAIN);
        if (rpc_send(way->call, &piece, &(struct dt_err){0}) < 0) {
            way->call->link->ops->abort(way->call->link);
            break;
        }
    }
    return NULL;
}

static bool copy_inwards(const struct forwarding *way)
{
    for (;;) {
        AUTO(pool_free) struct pool pool = {0};
        const Dt__Forwarded *piece = rpc_expect(way->call, &pool, &(struct dt_err){0});
        if (!piece ||
            io_write_all(way->fd, piece->data.data, piece->data.len, clock_after(PATIENCE_MS)) < 0)
            return false;
        if (piece->last)
            return true;
    }
}

void forwarding_run(struct rpc_call *call, int fd)
{
    struct forwarding way = {call, fd};
    pthread_t outwards;
    call->patience_ms = PATIENCE_MS;
    if (!thread_try_start(&outwards, copy_outwards, &way))
        return;
    bool is_orderly = copy_inwards(&way);
    if (!is_orderly)
        call->link->ops->abort(call->link);
    shutdown(fd, is_orderly ? SHUT_WR : SHUT_RDWR);
    pthread_join(outwards, NULL);
}
