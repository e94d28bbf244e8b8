/* Nodes and jobs as JSON and as words, for the commands that show them. */
#pragma once

#include <stdio.h>

#include "coordinator/base/json.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/results/fetch.h"

/* The machine's state, or for one that is up: "ready", "booting", "connecting", "unreachable" or
 * "no-agent". */
const char *node_state_name(const struct node *node);

/* The object of `status --json`, for surveyed nodes. */
cJSON *cluster_to_json(struct cluster *cluster);
cJSON *nodes_to_json(const char *cluster, struct nodes nodes, struct cluster_jobs jobs);
/* Adds "jobs", and "job" for the one that stands for them all, or null. */
void add_jobs_json(cJSON *parent, struct cluster_jobs jobs);
void print_jobs_json(struct cluster_jobs jobs);

/* A line for each job, and the cause of any failure with the worker's last lines. */
void print_jobs(FILE *out, struct cluster_jobs jobs);
/* Warns of each node that did not answer. */
void warn_of_silent_nodes(struct nodes nodes);
void fetched_print(const struct fetched *fetched, bool as_json);
void add_event_json(cJSON *events, const Dt__Event *event);
