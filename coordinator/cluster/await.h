/* Waiting for a cluster's nodes to come up. */
#pragma once

#include "coordinator/cluster/renter.h"

struct patience {
    int64_t overall_ms;
    int64_t node_timeout_ms;
};

/* Starts from the cluster's present listing. Waits until the agents of the nodes at `index` (or
 * EVERY_NODE) answer, installing and upgrading them, and says who is missing and why. Replaces
 * machines that never come up; if `renter` is not NULL, it is told of those rented in their place.
 * Leaves the nodes surveyed. */
int cluster_await(struct cluster *cluster, int64_t index, struct patience patience,
                  struct renter *renter, struct nodes *ready, struct dt_err *err);

/* Before anything of the user's runs: from now on `destroy` must look for results there. */
int nodes_mark_used(struct nodes nodes, struct dt_err *err);
/* What to tell the user of a machine that has not answered for so long. A new one refuses
 * connections for a while, which is no cause for alarm. */
const char *node_describe_wait(const struct machine *machine, const struct dt_err *last_call,
                               int64_t waited_ms);
