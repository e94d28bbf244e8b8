/* Shared by the files of this folder. Nothing waits for the network while it holds the lock. */
#pragma once

#include "agent/mesh/mesh.h"
#include "common/clock.h"
#include "common/thread.h"

#define DIAL_MS 2500 /* long enough for a lost SYN to be sent again */
#define REPLY_MS SECONDS(5)

enum {
    SPARE_LINKS = 3,
    REMEMBERED_NOTES = 16
};

struct route {
    Dt__Route kind;
    size_t helper; /* who relays, or passes on the summons; this node if it holds the line */
};

struct peer {
    const char *node_id;
    uint32_t node; /* its number in the cluster, for messages */
    const Dt__Member *member;
    struct route route;    /* that worked last */
    struct rpc_call *line; /* while it stands by here */
    bool is_timed;
    int64_t round_trip_ms; /* the least seen */

    uint32_t used_round;   /* in which a worker has connected to it, or been connected to */
    uint32_t tended_round; /* in which a thread keeps spare links to it */
    struct link *spares[SPARE_LINKS];
    size_t spare_count;
};

struct mesh {
    /* Fixed. */
    struct local_node *node;
    enum role role;
    const Dt__JobSpec *spec;
    size_t position, count;
    struct wakeup closed_wakeup;

    struct monitor lock;
    int references;
    bool closed;
    struct pool pool;
    struct peer *peers;
    struct watched *watched;
    struct spool *spool;
    struct {
        uint64_t hash;
        int64_t at;
    } notes[REMEMBERED_NOTES];
    size_t note_count;

    int64_t stand_by_until;
    bool standing_by;
    struct awaited *awaited; /* calls back; callback.c */

    uint32_t round;
    bool carrying, round_over;
    const struct peer *lost;
    char worker_socket_name[48];
    int worker_socket_listener;
    int (*commit)(void *context, struct dt_err *err);
    void *commit_context;
    bool (*hear)(void *context, const struct buf *text);
    void *hear_context;
    size_t hook_calls;                  /* of those two, under way */
    struct buf listeners;               /* the workers' sockets, by inode */
    struct accept_token *accept_tokens; /* connect.c */
    struct tunnel *tunnels;
    size_t added_lanes;

    uint32_t shared_values_round;
    struct pool shared_values_pool;
    Dt__SharedValue **shared_values;
    size_t shared_values_count;
};

/* mesh.c. All take the lock themselves. */
bool mesh_spawn(struct mesh *mesh, void (*work)(struct mesh *, size_t), size_t argument);
/* One line in the job's log, unless the same one has only just been there. */
void mesh_note(struct mesh *mesh, const char *format, ...) PRINTF_LIKE(2, 3);
int mesh_check_position(const struct mesh *mesh, uint32_t position, struct dt_err *err);
/* Keeps NATs from forgetting an idle connection, and ends one whose other end has vanished. */
void mesh_keep_alive(const struct mesh *mesh, int fd);
/* Passes a connection on to the stream port's server, as if it had just been accepted. */
int mesh_renew(struct mesh *mesh, int fd);

/* dial.c */
struct link *dial_direct(struct mesh *mesh, size_t position, struct dt_err *err);
/* Directly, or by a call back that this node can ask for itself. */
struct link *dial_unaided(struct mesh *mesh, size_t position, struct dt_err *err);
struct route dial_route(struct mesh *mesh, size_t position);

/* Each returns a socket on which the member waits for a handshake. */
int callback_request(struct mesh *mesh, size_t position, struct link *helper,
                     struct dt_err *err); /* callback.c; NULL for this node's own line */
int relay_request(size_t position, struct link *helper, struct dt_err *err); /* relay.c */

/* spares.c. A greeted link, or NULL if none is ready. The first use starts a supply. */
struct link *spares_take(struct mesh *mesh, size_t position);
void spares_drop(struct peer *peer); /* with the lock held */

/* round_trips.c. The first is for a socket that leads straight to the member. */
int64_t round_trip_of(int fd, int64_t greeting_ms);
void round_trip_learn(struct mesh *mesh, size_t position, int64_t ms);
int64_t round_trip_to(struct mesh *mesh, size_t position); /* 0 if unknown */

/* tunnel.c. Copies between a worker's socket and an encrypted link until both ways have ended. */
void tunnel_run(struct mesh *mesh, size_t position, uint64_t ticket, int fd, struct link *link);

/* listeners.c */
void listeners_add(struct mesh *mesh, uint64_t inode);
/* DT_EUNAVAILABLE if nothing listens on the port, and DT_EDENIED if that is no worker. */
int listeners_check(struct mesh *mesh, uint32_t port, struct dt_err *err);

/* connect.c. Both answer the worker at `worker_socket_fd`, and the first may then stay to copy. */
int connect_outwards(struct mesh *mesh, int worker_socket_fd, size_t position, uint32_t port,
                     struct dt_err *err);
int connect_claim(struct mesh *mesh, int worker_socket_fd, size_t position, uint32_t source_port,
                  struct dt_err *err);

/* shared_values.c. Sets the value, or waits briefly for it. Returns it, in `pool`. */
Dt__SharedValue *shared_values_ask(struct mesh *mesh, const Dt__SharedValue *request,
                                   struct link **to_lead, struct pool *pool, struct dt_err *err);

/* worker_socket.c */
int worker_socket_open(struct mesh *mesh, struct dt_err *err);
/* Answers the one request on a worker's connection, and closes it. */
void worker_socket_serve_worker(struct mesh *mesh, size_t descriptor);
int worker_socket_hand_over(int worker_socket_fd, int fd, struct dt_err *err);

typedef int mesh_handler(struct mesh *, const struct rpc_request *, struct dt_err *);
mesh_handler serve_standby, serve_summon, serve_answer, serve_renew, serve_relay, serve_locate,
    serve_probe, serve_pulse, serve_share, serve_measure, serve_connect, serve_widen;
