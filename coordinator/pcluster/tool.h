/* AWS's own `pcluster`, version 3. */
#pragma once

#include "coordinator/base/json.h"

/* A ParallelCluster, and what this laptop knows of it. */
struct pcluster {
    struct pool *pool;
    const char *cluster; /* dtrain's name for it */
    const char *name, *region;

    /* The rest is NULL or empty unless `dtrain pcluster create` has been run here. */
    const char *ssh_key, *shared;
    const char *host;      /* as last given to the slurm provider */
    struct strings doomed; /* folders that are deleted with it */
    bool is_recorded;
};

/* The further words end with NULL, and may be NULL. */
struct strings pcluster_argv(const struct pcluster *pcluster, const char *operation,
                             const char *const *words);
/* Returns what it printed, for the caller to free. DT_ENOTFOUND only if there is no such cluster.
 * Its findings about a configuration are said on the way. */
cJSON *pcluster_call(const struct pcluster *pcluster, const char *operation,
                     const char *const *words, struct dt_err *err);
