/* A job's limits on money and time. */
#pragma once

#include "coordinator/job/job_spec.h"

/* Gives the job its hang timeout, and its policy if it is to have one. Call once it has its
 * checkpoint settings. */
void limits_apply_settings(struct pool *pool, const struct settings *settings,
                           enum attendance attendance, Dt__JobSpec *draft);
void limits_warn_of_credit(struct provider *provider, const Dt__JobSpec *draft);
