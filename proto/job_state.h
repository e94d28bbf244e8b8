#pragma once

#include "proto/message.h"

enum {
    JOB_NODE_LIMIT = 1024,
    JOB_WORKER_LIMIT = 256 /* on one node */
};

const char *job_state_name(Dt__JobState state);
bool job_state_is_final(Dt__JobState state);
/* Negative, zero or positive, as strcmp. An absent epoch is the lowest. */
int epoch_compare(const Dt__Epoch *left, const Dt__Epoch *right);
