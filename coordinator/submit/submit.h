/* Making and finding a cluster's job at a platform. */
#pragma once

#include "coordinator/providers/job_provider.h"

/* `cluster` is as given, and may be NULL. `pool` must outlive the provider. */
int job_provider_open(struct job_provider *provider, const struct job_provider_ops *ops,
                      struct pool *pool, const char *cluster, struct venue given,
                      struct dt_err *err);
/* Refuses a cluster whose job has not ended. Makes the token, and remembers the provider and the
 * venue before anything is sent. */
int submit_job(struct job_provider *provider, struct submission *submission, struct remote_job *job,
               struct dt_err *err);

int remote_jobs_list(struct job_provider *provider, struct remote_jobs *jobs,
                     struct dt_err *err); /* oldest first */
/* By dtrain's id or the platform's, or with NULL the cluster's latest. DT_ENOTFOUND if it has none.
 */
int remote_job_find(struct job_provider *provider, const char *id, struct remote_job *job,
                    struct dt_err *err);
bool remote_job_is_over(const struct remote_job *job);
const char *remote_state_name(enum remote_state state);
/* "PENDING: Resources" */
char *remote_job_condition(struct pool *pool, const struct remote_job *job);
/* Lets the cluster's name be used with another provider. */
void remote_job_note_end(const struct job_provider *provider, const struct remote_job *job);
