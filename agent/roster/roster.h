/* The nodes that a lead may draw on while no supervisor does, and the Muster call by which they
 * find each other. A node that is out of touch with its lead calls it, and the lead calls those
 * that it does not hear, so it is enough that either can dial. Each call says both ways who the
 * members are. Any thread may call these. */
#pragma once

#include "agent/job/job.h"
#include "proto/stream_link.h"

struct roster;

struct roster_hooks {
    void *context;
    struct job *(*job)(void *context); /* a reference to the node's job, or NULL */
    /* Gives that job new members, unless it has been replaced or has a later epoch by now. */
    int (*reform)(void *context, const Dt__JobSpec *spec, struct dt_err *err);
};

/* Takes up what is stored. It lasts as long as the process. */
struct roster *roster_new(struct local_node *node, struct roster_hooks hooks);
/* From a supervisor, or for a job with no coordinator. One without nodes withdraws the last. */
void roster_take(struct roster *roster, const Dt__Roster *list, const Dt__JobSpec *job);
void roster_withdraw(struct roster *roster);
uint64_t roster_stamp(struct roster *roster); /* as in a SteerReply */
bool roster_key(struct roster *roster, uint8_t key[STREAM_KEY_BYTES]);

int roster_serve(struct roster *roster, const struct rpc_request *request, struct dt_err *err);
/* A node that waits beside a job is as busy as that job, and as finished. */
void roster_amend_condition(struct roster *roster, struct job_condition *condition);
/* Before a lead's agent exits: waits until the nodes that wait beside it have heard of the end. */
void roster_linger(struct roster *roster, int64_t deadline);

/* call.c. One exchange with that node. The reply is in `pool`. */
Dt__Muster *muster_call(const Dt__Member *node, const uint8_t *key, const Dt__Muster *own,
                        struct pool *pool, struct dt_err *err);
/* lineup.c. The job as it is under that lineup, or NULL if that is out of range. */
Dt__JobSpec *lineup_apply(struct pool *pool, const Dt__JobSpec *job, const Dt__Lineup *lineup,
                          const char *own_id);
int lineup_position(const Dt__Lineup *lineup, const char *node_id); /* or -1 */
/* Under an epoch above that counter, with no members yet. */
Dt__Lineup *lineup_new(struct pool *pool, uint64_t highest);
/* In a job with no coordinator, a newcomer gets the lowest number that no member has. */
void lineup_add_numbered(struct pool *pool, Dt__Lineup *lineup, const char *node_id);
