/* What is known of a job while it is being ended. */
#pragma once

#include "coordinator/supervise/internal.h"

struct ending {
    struct supervisor *supervisor;
    struct cluster cluster;
    struct nodes ours, members;
    const Dt__JobStatus *status; /* that says best how it ended, or NULL */
    const char *folder;
    bool is_destroyed; /* nothing is left of the cluster */
    bool has_fetched_any, has_all_results, has_leads_results;
    bool has_failed_to_fetch, is_too_large; /* the results, for the disk or the budget */
    bool has_left_strays;
};

static inline bool has_succeeded(const struct ending *ending)
{
    return ending->status && ending->status->state == DT__JOB_STATE__JOB_SUCCEEDED;
}

/* laptops_copy.c. With a member missing, the laptop's copy of the files may be the only whole one.
 * Returns whether it is safe. */
bool save_laptops_copy(struct ending *ending);
