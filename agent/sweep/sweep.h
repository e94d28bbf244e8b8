/* This node's part in a sweep.
 *
 * The sweep's own job only stands by, once it has the code, the data and the setup. Each trial is a
 * job of its own, with its own workspace and state folder, and so has its own saves, restarts and
 * log. A lane is a set of GPUs, whose thread runs one trial after another from those that a
 * supervisor has dealt to the node. An ended trial is only a folder, until the supervisor has it.
 * Any thread may call these. */
#pragma once

#include "agent/job/job.h"

struct sweep;

/* Takes up what is stored of the job's trials. NULL if the job is no sweep. */
struct sweep *sweep_open(struct local_node *node, struct job *job);
struct sweep *sweep_hold(struct sweep *sweep);
void sweep_release(struct sweep **sweep);
/* Ends the processes, after their grace, but not the trials: a later agent goes on with them. */
void sweep_close(struct sweep *sweep);

void sweep_take_deal(struct sweep *sweep, const Dt__Deal *deal);
/* Once its job has been stopped: waits until every trial has ended. Negative grace: the job's. */
int sweep_await_stop(struct sweep *sweep, int64_t grace_ms, int64_t deadline, struct dt_err *err);
/* Both make what is said of the job, which only stands by, true of its trials. */
void sweep_amend_status(struct sweep *sweep, struct pool *pool, Dt__JobStatus *status);
void sweep_amend_condition(struct sweep *sweep, struct job_condition *condition);

/* calls.c. ReadTrial, ReadTrialLog, ReadTrialSave and WriteTrialSave. */
int sweep_serve(struct sweep *sweep, const struct rpc_request *request, struct dt_err *err);

/* ended.c. Adds the results of one ended trial, or with 0 of all, each then in a folder of its
 * name. It needs no running agent. */
int sweep_list_results(const struct workspace *workspace, const char *job_id, uint32_t number,
                       struct pool *pool, struct file_list *list, struct dt_err *err);
