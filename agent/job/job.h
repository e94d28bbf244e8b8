/* One job on this node, from its start until another replaces it. Any thread may call these. */
#pragma once

#include "agent/checkpoint/checkpoints.h"

struct job;

/* Stores the job and sets it going. The caller owns one reference. */
struct job *job_start(struct local_node *node, const Dt__JobSpec *spec, struct dt_err *err);
/* Goes on with a job that has just been closed, under the members of this later description. */
struct job *job_reform(struct local_node *node, const Dt__JobSpec *spec, struct dt_err *err);
/* Takes up the stored job, running or ended. DT_ENOTFOUND if there is none. */
struct job *job_resume(struct local_node *node, struct dt_err *err);
/* Whether the job stored in a state folder has yet to end. Needs no running agent. */
bool job_stored_is_active(const char *state_folder);

struct job *job_hold(struct job *job);
void job_release(struct job **job);

const Dt__JobSpec *job_spec(const struct job *job);
struct mesh *job_mesh(const struct job *job); /* lasts as long as the job */
struct spool *job_spool(const struct job *job);
struct checkpoints *job_checkpoints(const struct job *job); /* or NULL */
struct job_condition job_condition(struct job *job);
Dt__JobState job_state(struct job *job);
Dt__JobStatus *job_status(struct job *job, struct pool *pool);

/* With whom this node is in touch. All but the first are the lead's alone. */
struct job_ties {
    bool has_lead;
    bool is_gathering, any_has_finished;
    struct member_tie {
        bool is_connected, is_leaving;
    } * members;
    size_t count;
};

struct job_ties job_ties(struct job *job, struct pool *pool);
/* In the log and the timeline. */
void job_note_regrouping(struct job *job, Dt__EventKind kind, const char *text);

bool job_await_end(struct job *job, int64_t deadline); /* returns whether it has ended */
void job_await_sole_owner(struct job *job); /* after job_close(), until its threads have gone */
void job_refuse(struct job *job, const char *why); /* fails it, as this node cannot run it */

/* Ends the job on every node, and waits for this one's processes. Negative grace: the job's.
 * `reason` may be empty. */
int job_stop(struct job *job, int64_t grace_ms, const char *reason, int64_t deadline,
             struct dt_err *err);
void job_await_successor(struct job *job); /* tells a supervisor to keep the machines */
/* On the lead: stops the workers and keeps the barrier shut for a while, or with "" no longer. */
void job_hold_back(struct job *job, const char *reason);
/* The same for good, as the job has gone on under another lead. */
void job_depose(struct job *job);
/* For a job that was deployed without checkpoints. May do nothing yet. */
void job_begin_checkpoints(struct job *job, const Dt__CheckpointSettings *settings);
/* This machine is about to go: has every worker stopped, and waits for their last checkpoint to
 * be safe elsewhere. Does nothing in a job without checkpoints. */
void job_take_leave(struct job *job);
/* Ends this node's processes and threads, but not the job: a later agent can resume it. */
void job_close(struct job *job);
bool job_is_closed(struct job *job);

/* Before the agent exits: waits until the other members no longer need this one. */
void job_linger(struct job *job, int64_t deadline);

/* The Attend and Logs calls. */
int job_serve_member(struct job *job, struct rpc_call *call, struct dt_err *err);
int job_serve_logs(struct job *job, struct rpc_call *call, const Dt__LogRequest *request,
                   struct dt_err *err);

/* standalone.c: for `dtrain-agent run`. */
/* Fails if the caller runs another command than this lead. */
int job_admit_command(struct job *job, const Dt__CommandPrint *theirs, struct dt_err *err);
/* Gives a newcomer a position that no member holds. It comes with the one that is wished for. */
int job_enlist(struct job *job, Dt__RankClaim *member, struct dt_err *err);
/* Stops the job, or with `leaves` only this node's part in it. The workers get this signal, and the
 * grace. */
void job_pass_signal(struct job *job, int number, bool leaves);
void job_hurry(struct job *job);      /* kills them now */
bool job_is_leaving(struct job *job); /* on such a signal */
bool job_has_left(struct job *job);

/* This node's machine is about to go: the workers get their grace to save. Returns at once. */
void job_give_notice(struct job *job, const char *why);
/* As it was stored. DT_ENOTFOUND if the node has had no job. */
Dt__JobSpec *job_load_spec(struct pool *pool, const char *state_folder, struct dt_err *err);
Dt__History *job_history(struct job *job, struct pool *pool);
Dt__History *job_last_history(struct job *job, struct pool *pool); /* to be stored, at its end */
/* Waits a while for news that has yet to reach the webhook. */
void job_finish_notifying(struct job *job);
