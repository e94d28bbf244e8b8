/* What this laptop remembers of a cluster. Every command works without it at a provider that has
 * an API. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

struct cluster_record {
    /* Its platform, or all the providers at which it may have machines, as "vast,runpod". NULL if
     * this laptop has never seen the cluster. */
    const char *provider;
    bool destroyed;
    bool renting; /* a `rent` began and did not finish, so the listing may be about to grow */
    const char *ssh_key;        /* as given to `rent`, or NULL */
    double accepted_code_bytes; /* the most that the user has agreed to send */
};

#define CLUSTER_RECORD "cluster.json"

int cluster_record_load(struct pool *pool, const char *cluster, struct cluster_record *record,
                        struct dt_err *err);
int cluster_record_save(const char *cluster, const struct cluster_record *record,
                        struct dt_err *err);
/* For another DTRAIN_HOME. */
int cluster_record_write(const char *path, const struct cluster_record *record, struct dt_err *err);
