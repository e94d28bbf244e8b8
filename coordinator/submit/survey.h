/* A platform's job in the terms of any other, from what its nodes have put in the journal. */
#pragma once

#include "coordinator/cluster/jobs.h"
#include "coordinator/submit/platform.h"

/* `only_node` may be EVERY_NODE. Nodes that have not reported have no status. */
struct cluster_job platform_job_survey(struct platform *platform, const struct platform_job *job,
                                       int64_t only_node);
