/* One of the workers' connections, encrypted. tunnel.c copies its bytes, lanes.c gives it more
 * links when one is too few, and pacing.c keeps those in step. The mesh's lock is taken before a
 * tunnel's. */
#pragma once

#include "agent/mesh/internal.h"

enum direction {
    OUTWARDS,
    INWARDS
};

/* A link and the thread that copies one way over it. Lives on that thread's stack. */
struct lane {
    struct lane *next;
    struct tunnel *tunnel;
    struct link *link;
    enum direction direction;
};

struct tunnel {
    struct tunnel *next; /* in the mesh, under its lock */

    /* Fixed. */
    struct mesh *mesh;
    size_t position;
    uint64_t ticket; /* its name at both ends */
    int fd;
    int64_t round_trip_ms;

    /* Held to read or write `fd`. Only one of them is told of a reset, and a read after that looks
     * like an orderly end. */
    struct monitor lock;
    bool broken;
    struct lane *lanes;
    uint32_t next_out, next_in; /* the numbers of pieces */
    bool is_delivering;
    bool is_wide; /* it sends on several lanes, so its pieces say their numbers */

    struct {
        int64_t since, resting_until;
        size_t bytes;
        size_t added; /* lanes outwards, with those that are still being dialled */
    } meter;
    struct {
        size_t lane_bytes; /* in a round trip */
        int64_t restarted_at;
    } pace;
};

/* tunnel.c. A lane that has joined must leave, and until then the tunnel lasts. */
void tunnel_join(struct lane *lane);
void tunnel_leave(struct lane *lane);
/* Copies until the lane's direction has ended, or breaks the tunnel. */
void tunnel_copy(struct lane *lane);

/* lanes.c. Counts what a worker has sent, and adds lanes if that calls for it. Takes the locks. */
void lanes_meter(struct tunnel *tunnel, size_t bytes);

/* pacing.c. Both need the tunnel's lock held. The first is also for when a lane has been added. */
void pacing_raise(struct tunnel *tunnel, size_t lane_bytes);
void pacing_tend(struct tunnel *tunnel, int64_t now);
