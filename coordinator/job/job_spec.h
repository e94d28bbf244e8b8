/* From deploy's flags to what each agent is told. */
#pragma once

#include "coordinator/cli/command.h"
#include "coordinator/cluster/members.h"
#include "coordinator/code/bundle.h"

extern const struct option_spec job_flags[];

/* All that can be settled on the laptop, so that a mistake is caught before any node is touched. */
Dt__JobSpec *job_spec_draft(struct args *args, struct bundle *bundle, struct dt_err *err);
char *job_spec_new_id(struct pool *pool, const char *name);
/* A draft with only the variables and the network settings. */
Dt__JobSpec *job_spec_for_check(struct args *args, struct dt_err *err);
/* Asks before a large folder is sent, once for a given size. */
int job_check_size(struct args *args, struct cluster *cluster, const struct bundle *bundle,
                   struct dt_err *err);
