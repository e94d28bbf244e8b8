/* How far a job has got, and when and at what cost it will end. */
#pragma once

#include "coordinator/base/json.h"
#include "coordinator/cluster/jobs.h"

/* Adds "progress", "cost" and "checkpoint_age_s". */
void add_eta_json(cJSON *parent, const struct cluster_job *job);
char *describe_eta(struct pool *pool, const struct cluster_job *job); /* one line, or "" */
