#pragma once

#include "proto/message.h"

enum {
    JOB_NODE_LIMIT = 1024,
    JOB_WORKER_LIMIT = 256 /* on one node */
};

const char *job_state_name(Dt__JobState state);
bool job_state_is_final(Dt__JobState state);
/* Sets the job's mesh from the values of --mesh and --mesh-encrypt, which may be NULL. */
int job_spec_set_mesh(Dt__JobSpec *spec, const char *mode, const char *encrypt, struct dt_err *err);
/* Negative, zero or positive, as strcmp. An absent epoch is the lowest. */
int epoch_compare(const Dt__Epoch *left, const Dt__Epoch *right);
