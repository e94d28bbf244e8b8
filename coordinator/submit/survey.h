/* A platform's job in the terms of any other, from what its nodes have put in the journal. */
#pragma once

#include "coordinator/cluster/jobs.h"

/* `only_node` may be EVERY_NODE. Nodes that have not reported have no status. */
struct cluster_job remote_job_survey(struct job_provider *provider, const struct remote_job *job,
                                     int64_t only_node);
