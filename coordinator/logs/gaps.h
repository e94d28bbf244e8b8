/* The machines that ran a job, are gone, and have left this laptop no archive of their output. */
#pragma once

#include "coordinator/cluster/jobs.h"
#include "coordinator/logs/archive.h"

struct gaps {
    uint32_t *indexes; /* of nodes; one may be there twice */
    size_t count;
};

/* Those that the job has replaced are in its ledger, for which one of its nodes may be called.
 * With `counts_members`, a present member that is not among the job's nodes has gone too. */
struct gaps gaps_find(struct pool *pool, const struct cluster_job *job, struct archives archives,
                      bool counts_members);
