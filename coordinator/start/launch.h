/* `dtrain launch` on machines, up to the point at which a supervisor takes over. */
#pragma once

#include "coordinator/supervise/supervisor.h"

/* Drafts the job, rents what is missing and begins the run. Returns 1 if there is a job to
 * supervise, and 0 after a dry run. `file` is the job file's part of `settings`, and `lock` is from
 * run_lock(). After a failure, machines may be billing if `supervision` has its provider. */
int launch_set_out(struct pool *pool, const struct settings *settings, const struct settings *file,
                   struct supervision *supervision, int *lock, struct dt_err *err);
