#pragma once

#include "coordinator/cluster/cluster.h"

/* Waits until the selected nodes' agents answer, installing and upgrading them as need be, and
 * saying who is still missing. Leaves the nodes surveyed. */
int cluster_await(struct cluster *cluster, int64_t index, int64_t timeout_ms, struct nodes *ready,
                  struct dt_err *err);
