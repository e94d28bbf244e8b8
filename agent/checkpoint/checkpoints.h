/* A job's checkpoints on this node: noticing saves, agreeing on versions with the lead, copying
 * them and restoring them. docs/checkpoints.md has the rules. Any thread may call these. */
#pragma once

#include "agent/mesh/mesh.h"
#include "common/web/channel.h"
#include "proto/manifest.h"

struct checkpoints;

/* Called with none of our locks held. */
struct checkpoint_hooks {
    void *context;
    void (*committed)(void *context, const Dt__Manifest *manifest,
                      bool is_progress);               /* on the lead */
    void (*restored)(void *context, uint32_t attempt); /* on the lead: by every member */
    void (*failed)(void *context, const char *why);    /* this node cannot take part */
};

/* `spec`, `mesh` and `spool` must outlive it. */
struct checkpoints *checkpoints_new(struct site *site, const Dt__JobSpec *spec, size_t position,
                                    struct mesh *mesh, struct spool *spool,
                                    struct checkpoint_hooks hooks);
/* Each needs a thread, and returns after checkpoints_close(). */
void checkpoints_watch(struct checkpoints *checkpoints);
void checkpoints_confer(struct checkpoints *checkpoints);
void checkpoints_carry(struct checkpoints *checkpoints);
void checkpoints_shelve(struct checkpoints *checkpoints); /* on the lead, if there is a bucket */
void checkpoints_close(struct checkpoints *checkpoints);
void checkpoints_free(struct checkpoints *checkpoints);

struct workers_state {
    uint32_t awaited; /* the attempt that this node waits for, or 0 */
    bool busy;        /* workers still have processes */
    bool any_failed;  /* by any exit but 0 */
};

void checkpoints_follow(struct checkpoints *checkpoints, struct workers_state workers);
/* Just before the workers are told to stop, as one may then exit 0 in the middle of a save. */
void checkpoints_note_signal(struct checkpoints *checkpoints);
/* False unless the folder was restored for this attempt. Otherwise adds the variables, and the
 * arguments for resuming. */
bool checkpoints_begin(struct checkpoints *checkpoints, uint32_t attempt, struct pool *pool,
                       struct strings *env, struct strings *argv);
/* For a script that says its checkpoint is whole now. Returns once that is committed. */
int checkpoints_commit(struct checkpoints *checkpoints, struct dt_err *err);
/* Waits until the last save is committed and another node has it, no node is left to take it, or
 * the deadline. */
void checkpoints_hand_over(struct checkpoints *checkpoints, int64_t deadline);

/* Before the agent exits: waits until the last save is committed, and the lead and any bucket have
 * it. Gives up when nothing moves. */
void checkpoints_see_through(struct checkpoints *checkpoints, struct cancellation cancellation);
/* In place of the threads, for a member with no token: takes what the lead has left in a shared
 * folder or in the bucket. */
int checkpoints_imitate_lead(struct checkpoints *checkpoints, uint32_t attempt, struct dt_err *err);
void checkpoints_renew_access(const struct site *site, const Dt__JobSpec *spec,
                              const Dt__StoreAccess *access);

void checkpoints_describe(struct checkpoints *checkpoints, struct pool *pool,
                          Dt__JobStatus *status);
Dt__Version *checkpoints_restored(struct checkpoints *checkpoints, struct pool *pool); /* or NULL */
/* Marks the files that were only restored here, and drops those that a later version has replaced.
 */
void checkpoints_sift_results(struct checkpoints *checkpoints, struct pool *pool,
                              struct file_list *list);
/* If the folder is not as in the newest version that is whole here, adds that version's files, as
 * they lie in the vault, under the folder's name with COMMITTED_SUFFIX. */
void checkpoints_list_committed(struct checkpoints *checkpoints, struct pool *pool,
                                struct file_list *list);
int64_t checkpoints_active_at(struct checkpoints *checkpoints); /* the last save or copying */

/* The Confer, ReadVersion and WriteVersion calls. */
int checkpoints_serve(struct checkpoints *checkpoints, const struct rpc_request *request,
                      struct dt_err *err);
