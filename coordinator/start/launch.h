/* `dtrain launch`, `sweep` and `resume` on machines, up to the point at which a supervisor takes
 * over. */
#pragma once

#include "coordinator/supervise/supervisor.h"
#include "coordinator/sweep/agenda.h"

struct launch {
    struct settings *settings; /* which get another cluster, if theirs is taken and was not named */
    const struct settings *file;  /* the job file's part of those */
    const Dt__StoredRun *resumed; /* or NULL */
    struct agenda *agenda;        /* of a sweep, or NULL */
};

enum launch_outcome {
    LAUNCH_WAS_DRY,
    LAUNCH_HAS_BEGUN,
    LAUNCH_HAS_NO_TRIALS_LEFT
};

/* Drafts the job, rents what is missing and begins the run. Returns a launch_outcome, or -1. `lock`
 * is from run_lock(). After a failure, machines may be billing if `supervision` has its provider.
 */
int launch_set_out(struct pool *pool, const struct launch *launch, struct supervision *supervision,
                   int *lock, struct dt_err *err);
