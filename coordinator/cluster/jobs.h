/* The jobs on a cluster, pieced together from what surveyed nodes say. */
#pragma once

#include "coordinator/cluster/cluster.h"
#include "lib/job/job_state.h"

struct cluster_job {
    const Dt__JobStatus *status; /* the lead's, if it answered */
    Dt__JobState state;          /* final only when it is on every node that answered */
    struct nodes nodes;          /* those that did not answer too */
    const char *cluster;
    const struct run
        *past_run;   /* whose logs are meant, in place of the cluster's latest; or NULL */
    bool is_partial; /* the caller sets it if the user chose only some of the nodes */
    double spent;    /* 0 until jobs_count_spending() */
};

struct cluster_jobs {
    struct cluster_job *items;
    size_t count;
};

/* Leaves out an ended job once any of its nodes has gone on to a newer one. */
struct cluster_jobs jobs_gather(struct pool *pool, struct nodes surveyed);
/* Surveys, then gathers. Fails if there is no job to be seen. */
int jobs_find(struct cluster *cluster, struct nodes nodes, struct cluster_jobs *jobs,
              struct dt_err *err);
/* A surveyed node's ledger, without its events. NULL if it has no job, or does not answer. */
const Dt__Ledger *node_read_bills(struct node *node);
/* Asks the nodes of jobs that bill. */
void jobs_count_spending(struct cluster_jobs jobs);
/* The job that stands for several: the busiest, or else the one that ended worst. */
const struct cluster_job *jobs_foremost(struct cluster_jobs jobs);
int job_exit_code(const struct cluster_job *ended);
bool job_was_launched(const Dt__JobStatus *status); /* and not deployed */
/* Whether its members are known, and the machine is not among them. */
bool job_goes_on_without(const struct cluster_job *job, const char *machine_id);
/* A supervisor may keep a lost machine stopped for its disk. Its silence is no failure. */
void jobs_excuse_replaced(struct cluster_jobs jobs, struct nodes surveyed);

/* Stops whatever runs on these nodes, and waits. A negative grace means the job's own.
 * Returns how many nodes failed. */
size_t jobs_stop(struct nodes nodes, int64_t grace_ms);
size_t jobs_stop_for_successor(struct nodes nodes); /* a supervisor then keeps the machines */
bool node_has_active_job(const struct node *node);
