/* This node's ties to the other members of one job or check: reaching their agents through NAT,
 * and carrying the workers' connections. docs/reference/mesh.md has the design. Any thread may call
 * these. */
#pragma once

#include "agent/logs/spool.h"
#include "agent/node/local_node.h"
#include "common/net.h"
#include "proto/rpc_server.h"

struct mesh;

/* Copies what it needs of `spec`. `spool` takes its notes until mesh_close(), and may be NULL. */
struct mesh *mesh_new(struct local_node *node, const Dt__JobSpec *spec, size_t position,
                      enum role role, struct spool *spool);
struct mesh *mesh_hold(struct mesh *mesh);
void mesh_release(struct mesh **mesh);
/* Breaks every connection that passes through this agent, and ends the threads. */
void mesh_close(struct mesh *mesh);

const uint8_t *mesh_key(const struct mesh *mesh);
/* Serves one of the calls between members. The request's context is not used. */
int mesh_serve(struct mesh *mesh, const struct rpc_request *request, struct dt_err *err);

/* A socket that another thread may have to break. Lives on its user's stack. */
struct watched {
    struct mesh *mesh;
    struct watched *next;
    int fd;
    enum watch_kind {
        WATCH_WAITING, /* carries nothing of the workers' */
        WATCH_RELAY,
        WATCH_TUNNEL /* ends with its round */
    } kind;
};

void mesh_watch(struct mesh *mesh, struct watched *watched, int fd, enum watch_kind kind);
void mesh_unwatch(struct watched *watched);

enum dialling {
    KNOWN_ROUTES, /* direct, or what worked last */
    ANY_ROUTE     /* also asks other members for help, which is slow and costs them work */
};

/* Reaches another member. Returns a greeted link. */
struct link *mesh_dial(struct mesh *mesh, size_t position, enum dialling dialling,
                       struct dt_err *err);
/* Keeps lines open until then, by which members that cannot dial this node can be called back. */
void mesh_stand_by(struct mesh *mesh, int64_t until);
void mesh_learn_endpoints(struct mesh *mesh, size_t position, Dt__Endpoint *const *endpoints,
                          size_t count);
/* Waits until nothing is being relayed or decrypted here, or the deadline. */
void mesh_drain(struct mesh *mesh, int64_t deadline);

/* Whether other members can be reached on arbitrary ports, at the addresses that their workers
 * would give out. Fills in `master` if it is empty. */
int mesh_probe(struct mesh *mesh, struct address *master, struct dt_err *err);
/* To the farthest member that has been dialled. */
uint32_t mesh_longest_round_trip_ms(struct mesh *mesh);
/* The route to a member, its round trip and, if `thorough`, the rate at which it takes data. */
Dt__LinkResult *mesh_measure(struct mesh *mesh, size_t position, bool thorough, struct pool *pool);

/* Serves the workers' requests to commit a checkpoint. mesh_close() waits for those under way. */
void mesh_offer_commit(struct mesh *mesh, int (*commit)(void *context, struct dt_err *err),
                       void *context);

/* Passes on what workers tell. `hear` returns whether they are being stopped. mesh_close() waits
 * for it too. */
void mesh_offer_ear(struct mesh *mesh, bool (*hear)(void *context, const struct buf *text),
                    void *context);

/* Drops what is left of the last round, and adds to `env` what this round's workers need. With
 * `carry`, their connections go through the mesh. */
int mesh_begin_round(struct mesh *mesh, uint32_t round, bool carry, struct pool *pool,
                     struct strings *env, struct dt_err *err);
/* Lets this round's workers reach a socket of the agent's own. */
void mesh_admit_listener(struct mesh *mesh, int fd);
/* This node's workers are gone. What they sent last is still delivered. */
void mesh_end_round(struct mesh *mesh);
/* True, with its number in the cluster, if a node that the workers talk to has been out of reach
 * for the node timeout. */
bool mesh_has_lost(struct mesh *mesh, uint32_t *node);

struct address mesh_address(size_t position);
