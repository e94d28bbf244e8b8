/* `dtrain deploy`: starting a job on machines that are there. */
#pragma once

#include "coordinator/cluster/cluster.h"
#include "coordinator/job/sources.h"

/* Starts it on all of `nodes` or on none. `cluster` is open. `settings` is what `sources`
 * come to, and gains what is inherited. */
int deploy_job(struct pool *pool, const struct sources *sources, struct settings *settings,
               struct cluster *cluster, struct nodes *nodes, struct dt_err *err);
