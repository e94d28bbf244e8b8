#pragma once

#include "proto/message.h"

enum {
    SHORTEST_MASKED = 4, /* a shorter secret would blot out ordinary output */
    JOB_NODE_LIMIT = 1024,
    JOB_WORKER_LIMIT = 256 /* on one node */
};

#define FRAMEWORK_NAMES "pytorch, tensorflow, horovod-pytorch, horovod-tensorflow, dask or ray"

const char *job_state_name(Dt__JobState state);
bool job_state_is_final(Dt__JobState state);
/* Sets the job's mesh from the values of --mesh and --mesh-encrypt, which may be NULL. */
int job_spec_set_mesh(Dt__JobSpec *spec, const char *mode, const char *encrypt, struct dt_err *err);
/* With no coordinator and no token, its key is no secret. */
bool job_spec_is_barrier_only(const Dt__JobSpec *spec);
/* From the value of --framework, which may be NULL. */
int job_spec_set_framework(Dt__JobSpec *spec, const char *name, struct dt_err *err);
/* From the values of --metric and --notify. The latter may be NULL, and is then $DTRAIN_NOTIFY. */
int job_spec_set_watching(struct pool *pool, Dt__JobSpec *spec, const struct strings *metrics,
                          const char *notify, struct dt_err *err);
/* Negative, zero or positive, as strcmp. An absent epoch is the lowest. */
int epoch_compare(const Dt__Epoch *left, const Dt__Epoch *right);
const char *job_run_id(const Dt__JobSpec *spec);
