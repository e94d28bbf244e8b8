/* The steps by which a job comes onto nodes, for `deploy` and the supervisor alike: check them,
 * push the code, stage the data, and start it under a new epoch. */
#pragma once

#include "coordinator/check/check.h"
#include "coordinator/code/bundle.h"
#include "coordinator/data/stager.h"

struct job_start {
    struct pool *pool;
    const Dt__JobSpec *spec;
    struct nodes nodes;     /* surveyed */
    const char *check_kind; /* as --check has it */

    /* One of these two. A supervisor gives its stager, which lasts as machines come and go. It also
     * judges lost machines itself, so for it a check that cannot be finished is no failure. */
    const Dt__StoredData *data;
    struct stager *stager;

    /* Filled in: */
    struct check check;
    const struct concern *fault; /* the first that makes the check fail, or NULL */
};

int job_start_check(struct job_start *start, struct dt_err *err);
/* That check, then the code and the data. */
int job_start_prepare(struct job_start *start, const struct bundle *bundle, struct dt_err *err);
/* `spec` is from job_spec_for(), and has its epoch. */
int job_start_on(struct node *node, const Dt__JobSpec *spec, int64_t timeout_ms,
                 struct dt_err *err);

uint64_t nodes_highest_epoch(struct nodes surveyed);
/* It is also above every version in the job's bucket, if `spec` is given. */
Dt__Epoch *epoch_above(struct pool *pool, const Dt__JobSpec *spec, uint64_t highest);
