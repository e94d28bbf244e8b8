/* Taking a cluster for a launch, with the idle machines that it has. */
#pragma once

#include "coordinator/start/rent.h"

struct claim {
    struct cluster cluster;
    struct renter renter;
    int setbacks, renting_lock;
};

void claim_release(struct claim *claim);
/* The cluster has been opened. A launch that names none takes the first that is free of default,
 * default-2 and so on. `lock` is from run_lock(). */
int claim_free_cluster(struct pool *pool, struct settings *settings, Dt__Policy *policy,
                       struct claim *claim, int *lock, struct dt_err *err);
