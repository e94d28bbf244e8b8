/* Making and finding a cluster's job at a platform. */
#pragma once

#include "coordinator/submit/platform.h"

/* `pool` must outlive the provider. */
int platform_open(struct platform *platform, const struct platform_ops *ops, struct pool *pool,
                  const struct settings *given, struct dt_err *err);
/* Refuses a cluster whose job has not ended. Makes the token, and remembers the provider and the
 * target before anything is sent. */
int submit_job(struct platform *platform, struct submission *submission, struct platform_job *job,
               struct dt_err *err);

int platform_jobs_list(struct platform *platform, struct platform_jobs *jobs,
                       struct dt_err *err); /* oldest first */
/* By dtrain's id or the platform's, or with NULL the cluster's latest. DT_ENOTFOUND if it has none.
 */
int platform_job_find(struct platform *platform, const char *id, struct platform_job *job,
                      struct dt_err *err);
bool platform_job_is_over(const struct platform_job *job);
const char *platform_state_name(enum platform_state state);
/* "PENDING: Resources" */
char *platform_job_condition(struct pool *pool, const struct platform_job *job);
/* Lets the cluster's name be used with another provider, unless the job has files to release. */
void platform_job_note_end(const struct platform *platform, const struct platform_job *job);
