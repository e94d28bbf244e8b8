/* From deploy's flags to what each agent is told. */
#pragma once

#include "coordinator/cli/command.h"
#include "coordinator/code/bundle.h"

extern const struct option_spec job_flags[];

/* All that can be settled on the laptop, so that a mistake is caught before any node is touched. */
Dt__JobSpec *job_spec_draft(struct args *args, struct bundle *bundle, struct dt_err *err);
/* A draft with only the variables and the network settings. */
Dt__JobSpec *job_spec_for_check(struct args *args, struct dt_err *err);
/* A copy of the draft for one job on these surveyed nodes, led by the first, with a new key. */
Dt__JobSpec *job_spec_for(struct pool *pool, const Dt__JobSpec *draft, struct nodes members);
/* One above the highest that any of these surveyed nodes has seen. */
Dt__Epoch *next_epoch(struct pool *pool, struct nodes nodes);
