/* When a job that could take more nodes should stop to do so. */
#pragma once

#include "proto/message.h"

/* How the script saves. Both are 0 while that is not known. */
struct save_rhythm {
    int64_t unsaved_ms; /* of training, since the last save */
    int64_t every_ms;
};

/* Whether a restart now wastes less than leaving `added` nodes idle until the next save. */
bool growth_is_due(struct save_rhythm saves, size_t members, size_t added);
/* Whether the job has nodes that its lead could take or do without. */
bool policy_is_elastic(const Dt__Policy *policy);
/* The same for a job with no coordinator. */
bool job_spec_is_elastic(const Dt__JobSpec *spec);
