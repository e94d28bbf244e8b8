/* Making nodes the members of a job. */
#pragma once

#include "coordinator/cluster/cluster.h"

/* A copy of the draft for one job on these surveyed nodes, led by the first, with a new key. */
Dt__JobSpec *job_spec_for(struct pool *pool, const Dt__JobSpec *draft, struct nodes members);
Dt__Member *member_describe(struct pool *pool, const struct node *node);
