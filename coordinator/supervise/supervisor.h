/* Keeping a job alive until it ends, and then ending its bill. */
#pragma once

#include "coordinator/cluster/cluster.h"
#include "coordinator/machine/policy.h"
#include "coordinator/runs/run.h"

struct supervision {
    const char *provider;
    struct run *run;
    Dt__JobSpec *spec; /* with a policy; without members if the job has yet to be formed */
    bool json, is_quiet;
};

enum supervision_end {
    SUPERVISION_FINISHED,
    SUPERVISION_DETACHED, /* it is to go on in the background */
    SUPERVISION_LEFT,     /* it is to go on without a supervisor */
    SUPERVISION_REPLACED  /* a later job of the same run has taken its place */
};

/* Returns the exit code, or -1. */
int supervise(const struct supervision *supervision, enum supervision_end *end, struct dt_err *err);

/* take_up.c. Finds the cluster's job and readies `run` for it, from the nodes if they know better
 * than this laptop. */
Dt__JobSpec *supervision_take_up(struct cluster *cluster, struct pool *pool, struct run *run,
                                 struct dt_err *err);

/* budget_shares.c. For a job that has no supervisor: tells each node its prices and its share. */
int budget_shares_hand_out(const Dt__JobSpec *spec, struct nodes nodes, struct dt_err *err);
