/* Starting stopped machines again, to get at what they hold. */
#pragma once

#include "coordinator/cluster/cluster.h"

/* Starts those of the nodes that are stopped and have been used, waits for them, and adds their ids
 * to `woken`. If any was, the cluster is listed anew, and `nodes` becomes the same machines in that
 * listing, surveyed. One that cannot be had is left stopped, with `failed` set and what to do. */
int cluster_wake(struct cluster *cluster, struct nodes *nodes, struct strings *woken,
                 struct dt_err *err);
/* Stops them again. */
void cluster_put_back(struct cluster *cluster, const struct strings *woken);
