/* How far a job has got, and when and at what cost it will end. */
#pragma once

#include "coordinator/cluster/jobs.h"
#include "coordinator/json.h"

/* Adds "progress", "cost" and "checkpoint_age_s". */
void add_outlook_json(cJSON *parent, const struct cluster_job *job);
char *describe_outlook(struct pool *pool, const struct cluster_job *job); /* one line, or "" */
