/* Settings on their way into a job, for `dtrain` and `dtrain-agent run` alike, and back out. */
#pragma once

#include "lib/settings/settings.h"
#include "proto/message.h"

/* Fills in what both programs take in the same way. The job also carries its inheritable settings
 * as flags, so a new one needs no field in dtrain.proto. */
int job_spec_apply_settings(struct pool *pool, Dt__JobSpec *spec, const struct settings *settings,
                            struct dt_err *err);
/* Those flags again, over the defaults. They may come from a node, so whatever a job cannot carry
 * is refused. */
int settings_of_job(struct pool *pool, const Dt__JobSpec *spec, struct settings *settings,
                    struct dt_err *err);

int job_spec_set_framework(Dt__JobSpec *spec, const char *name,
                           struct dt_err *err); /* may be NULL */
void job_spec_set_mesh(Dt__JobSpec *spec, const struct settings *settings);
/* Leaves the job without checkpoints if no setting asks for them, unless it `keeps_anyway`. The
 * caller checks the folders and the store. */
int job_spec_set_checkpoints(struct pool *pool, Dt__JobSpec *spec, const struct settings *settings,
                             bool keeps_anyway, struct dt_err *err);
/* For a job that was not asked to: it keeps all that it writes, and goes on from no other job's
 * saves. Returns `spec`. */
Dt__JobSpec *job_spec_keep_files(struct pool *pool, Dt__JobSpec *spec);
/* The values of --data and --train-data-gcs. */
struct strings settings_data_sources(struct pool *pool, const struct settings *settings);
