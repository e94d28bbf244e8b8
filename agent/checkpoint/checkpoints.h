/* A job's files on this node: noticing saves, agreeing on versions with the lead, copying
 * them and restoring them. docs/reference/checkpoints.md has the rules. Any thread may call these.
 */
#pragma once

#include "agent/mesh/mesh.h"
#include "agent/workspace/results.h"
#include "common/web/channel.h"
#include "lib/checkpoint/manifest.h"

struct checkpoints;

struct commit_news {
    const Dt__Manifest *manifest;
    bool has_saved;   /* it has a new save */
    bool is_progress; /* which has got further than any before */
};

/* Called with none of our locks held. */
struct checkpoint_hooks {
    void *context;
    void (*committed)(void *context,
                      struct commit_news news);        /* on the lead, unless it is only of logs */
    void (*doubted)(void *context, const char *text);  /* on the lead: a save is passed over */
    void (*restored)(void *context, uint32_t attempt); /* on the lead: by every member */
    void (*failed)(void *context, const char *why);    /* this node cannot take part */
    void (*stranded)(void *context, const char *why);  /* on the lead: no attempt can follow */
};

/* All that is pointed to must outlive it. */
struct checkpoints *checkpoints_new(struct local_node *node, const Dt__JobSpec *spec,
                                    const Dt__CheckpointSettings *settings, size_t position,
                                    struct mesh *mesh, struct spool *spool,
                                    struct checkpoint_hooks hooks);
/* Each needs a thread, and returns after checkpoints_close(). */
void checkpoints_watch(struct checkpoints *checkpoints);
void checkpoints_confer(struct checkpoints *checkpoints);
void checkpoints_fetch_and_restore(struct checkpoints *checkpoints);
void checkpoints_send_to_bucket(
    struct checkpoints *checkpoints); /* on the lead, if there is a bucket */
void checkpoints_close(struct checkpoints *checkpoints);
void checkpoints_free(struct checkpoints *checkpoints);

struct workers_state {
    uint32_t awaited;              /* the attempt that this node waits for, or 0 */
    bool busy;                     /* workers still have processes */
    bool any_failed;               /* by any exit but 0 */
    bool any_stopped, any_crashed; /* one was told to end; one failed without that */
    bool has_succeeded;            /* the whole job */
};

void checkpoints_follow(struct checkpoints *checkpoints, struct workers_state workers);
/* Just before the workers are told to stop, as one may then exit 0 in the middle of a save. */
void checkpoints_note_signal(struct checkpoints *checkpoints);
/* What the script's output shows now; either may be NaN. Returns the restored step, once, if that
 * shows that the script has not resumed; otherwise 0. */
uint64_t checkpoints_note_figures(struct checkpoints *checkpoints, double step, double loss,
                                  bool is_own);
/* The script's steps begin again with each epoch, so a low one says nothing about resuming. */
void checkpoints_note_epochs(struct checkpoints *checkpoints);
/* The script's own launcher began then, so what it wrote before was only preparation. */
void checkpoints_note_launch(struct checkpoints *checkpoints, int64_t launched_ns);
/* The search for bulk has ended, and may have changed which files are the job's. */
void checkpoints_note_bulk(struct checkpoints *checkpoints);
/* For workers that were started before anything was kept. Before the threads. */
void checkpoints_join(struct checkpoints *checkpoints, uint32_t attempt);
/* False unless the folder was restored for this attempt. Otherwise adds the variables, and the
 * arguments for resuming. */
bool checkpoints_begin(struct checkpoints *checkpoints, uint32_t attempt, struct pool *pool,
                       struct strings *env, struct strings *argv);
/* For a script that says its checkpoint is whole now. Returns once that is committed. */
int checkpoints_commit(struct checkpoints *checkpoints, struct dt_err *err);
/* Waits until the last save is committed and another node has it, no node is left to take it, or
 * the deadline has passed and nothing moves. */
void checkpoints_hand_over(struct checkpoints *checkpoints, int64_t deadline);

/* Before the agent exits: waits until the last save is committed, and the lead and any bucket have
 * it. Gives up when nothing moves. */
void checkpoints_see_through(struct checkpoints *checkpoints, struct cancellation cancellation);
/* When the job is over. False if this node leads, and has yet to judge the last state. */
bool checkpoints_await_verdict(struct checkpoints *checkpoints, int64_t deadline);
/* Before results are listed: waits only until the last state is judged, the lead has it, and no
 * restore is half done. */
void checkpoints_conclude(struct checkpoints *checkpoints, int64_t deadline);
/* After checkpoints_close(), when no other can begin: waits for a restore that is under way. */
void checkpoints_await_restore(struct checkpoints *checkpoints, struct cancellation cancellation);
/* After that, with no coordinator: frees the folder for the same job under other members. */
void checkpoints_let_go(struct checkpoints *checkpoints);
/* In place of the threads, for a member with no token: takes what the lead has left in a shared
 * folder or in the bucket. */
int checkpoints_imitate_lead(struct checkpoints *checkpoints, uint32_t attempt, struct dt_err *err);
void checkpoints_renew_access(const struct local_node *node, const Dt__JobSpec *spec,
                              const Dt__StoreAccess *access);

void checkpoints_describe(struct checkpoints *checkpoints, struct pool *pool,
                          Dt__JobStatus *status);
/* "A.N: PATH at step S", as far as that is known. */
char *checkpoints_name(const Dt__Manifest *manifest, struct pool *pool);
/* The same for what was restored, or NULL. Sets `*trained_ms` to the work that it holds. */
char *checkpoints_restored(struct checkpoints *checkpoints, struct pool *pool, int64_t *trained_ms);
int64_t checkpoints_active_at(struct checkpoints *checkpoints); /* the last save or awaited copy */
uint64_t checkpoints_copied_bytes(struct checkpoints *checkpoints);
void checkpoints_note_owners_copy(struct checkpoints *checkpoints, const Dt__Version *version);

/* Marks the files that were only restored here, and drops those that a later version has replaced.
 */
int checkpoints_sift_results(struct checkpoints *checkpoints, struct pool *pool,
                             struct file_list *list, struct dt_err *err);
/* The same for a coordinator's node, with or without a job. Once that is over, the lead also adds
 * what only its cache has: the last whole save if the workspace may not, and lost nodes' copies. */
int checkpoints_amend_results(struct workspace *workspace, const struct results_query *query,
                              bool is_over, struct pool *pool, struct file_list *list,
                              struct dt_err *err);
/* Whose saves such a node has. Its owner is empty if it has none, or if that is not known. */
Dt__StoredOwner *checkpoints_owner(const struct local_node *node, struct pool *pool,
                                   struct dt_err *err);

/* The Confer, ReadVersion and WriteVersion calls. */
int checkpoints_serve(struct checkpoints *checkpoints, const struct rpc_request *request,
                      struct dt_err *err);
/* ReadVersion, once its first step has been read. That is NULL if it could not be. */
int checkpoints_lend(struct checkpoints *checkpoints, const struct rpc_request *request,
                     const Dt__VersionStep *asked, struct dt_err *err);
