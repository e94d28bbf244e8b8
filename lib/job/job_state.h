/* What both programs ask of a job and its state. */
#pragma once

#include "proto/message.h"

enum {
    SHORTEST_MASKED = 4,    /* a shorter secret would blot out ordinary output */
    UNCONFIRMED_ROSTER = 1, /* in place of its stamp */
    JOB_NODE_LIMIT = 1024,
    JOB_WORKER_LIMIT = 256 /* on one node */
};

#define FRAMEWORK_NAMES "pytorch, tensorflow, horovod-pytorch, horovod-tensorflow, dask or ray"

const char *job_state_name(Dt__JobState state);
bool job_state_is_final(Dt__JobState state);
/* With no coordinator and no token, its key is no secret. */
bool job_spec_is_barrier_only(const Dt__JobSpec *spec);
/* Whether all of this node's machine is the job's, and not only the workspace. */
bool job_spec_owns_machine(const Dt__JobSpec *spec);
/* Negative, zero or positive, as strcmp. An absent epoch is the lowest. */
int epoch_compare(const Dt__Epoch *left, const Dt__Epoch *right);
const char *job_run_id(const Dt__JobSpec *spec);
/* The script that a command runs, by its name; or "". */
const char *command_script(char *const *words, size_t count);
bool checkpoint_settings_are_sound(const Dt__JobSpec *spec); /* as another program sent them */
/* step, loss, val_loss or a --metric. NaN if it is unknown, or `progress` is NULL. */
double progress_figure(const Dt__Progress *progress, const char *name);
bool progress_has_step(const Dt__Progress *progress); /* and not only a bar that has yet to move */
