/* --supervisor: handing a run to a machine that stays on, and getting it back.
 *
 * That machine, the stand-in, gets an agent as any node does. The agent's job is `dtrain
 * supervise`, with a DTRAIN_HOME of its own. On the laptop a follower takes the supervisor's place:
 * it holds the run's lock, passes orders on and keeps the run's files up to date, so that no other
 * command needs to know where the supervisor is. */
#pragma once

#include "coordinator/cluster/renter.h"
#include "coordinator/runs/run.h"

/* Start from {0}, do not move it, and end with stand_in_close(). */
struct stand_in {
    struct pool pool;
    const char *name; /* a provider's, or [USER@]HOST[:PORT] */
    const char *run_id, *cluster_name, *ssh_key;
    bool is_quiet; /* its log has no workers' output */

    struct cluster cluster; /* of its own, if it is rented */
    struct renter renter;
    int setbacks;
    struct node own, *node; /* the first for a host of the user's; the second once it is found */

    /* While the run is being handed over. */
    struct strings keys, key_names; /* NAME=VALUE; and in words */
    const char *google_file;
    int64_t idle_timeout_ms;
    bool lacks_ssh, is_furnished;
};

void stand_in_close(struct stand_in *stand_in);

/* send.c, in this order. The first spends and changes nothing, and says what the others will do. */
int handover_plan(struct stand_in *stand_in, const struct settings *settings, struct renter *renter,
                  Dt__JobSpec *spec, const Dt__StoredData *data, struct dt_err *err);
/* Before any node is rented. Gives `renter` the key that the nodes are to let in. */
int handover_furnish(struct stand_in *stand_in, const struct run *run, struct renter *renter,
                     const Dt__StoredData *data, struct dt_err *err);
int handover_start(struct stand_in *stand_in, const struct run *run, const Dt__StoredData *data,
                   struct dt_err *err);
void handover_cancel(struct stand_in *stand_in, const struct run *run); /* after a failure */

/* record.c */
bool run_is_handed_over(const struct run *run);
/* The laptop has them from the nodes, so the stand-in's older copy is to stay where it is. */
void handover_forgo_results(const struct run *run);

enum follower_end {
    FOLLOWER_FINISHED,
    FOLLOWER_DETACHED,
    FOLLOWER_LEFT,
    FOLLOWER_TOOK_BACK /* the run is this laptop's to supervise again */
};

/* follow.c. The caller holds the run's lock. Returns the exit code, or -1. */
int handover_follow(struct run *run, const struct settings *settings, enum follower_end *end,
                    struct dt_err *err);
/* Before its machines are destroyed, so that the stand-in rents no others. */
void handover_cancel_now(const struct run *run);
/* Ends the stand-in's part, if need be without its knowing. The caller holds the lock. */
int handover_take_back(struct run *run, struct dt_err *err);
/* Has a follower on this laptop let go of the lock. */
void handover_dismiss_follower(const struct run *run);

/* catch_up.c. Before any command: sees to it that each run that is handed over has a follower, and
 * waits for the results of those that have ended. */
void handover_catch_up(const char *program);
/* Those whose runs are handed over. */
struct strings handover_list_clusters(struct pool *pool);
/* After the run has been asked to stop: waits until it is back on the laptop, if it can be. */
void handover_await_end(const struct run *run, int64_t deadline);
