/* How a job uses the network: its rounds under --low-traffic, or else how long its steps wait. */
#pragma once

#include "coordinator/base/json.h"
#include "coordinator/cluster/jobs.h"

void add_rounds_json(cJSON *parent, const struct cluster_job *job);
char *describe_rounds(struct pool *pool, const struct cluster_job *job); /* one line, or "" */
