/* `dtrain deploy`: starting a job on machines that are there. */
#pragma once

#include "coordinator/cluster/cluster.h"

/* Starts it on all of `nodes` or on none. `cluster` is open. `settings` gains what is inherited. */
int deploy_job(struct pool *pool, struct settings *settings, struct cluster *cluster,
               struct nodes *nodes, struct dt_err *err);
