/* The laptop's part in --checkpoint-store. */
#pragma once

#include "coordinator/cluster/cluster.h"

/* Tries the bucket, gives the job access to it, and says what it holds. */
int bucket_prepare(struct pool *pool, Dt__JobSpec *draft, struct dt_err *err);
/* Then: lets nodes use their own credentials for the provider's bucket, or else says how long their
 * access lasts. With no requirements, the provider's bucket is that of where the cluster is.
 * `provider` is NULL for a cluster that has several, whose nodes could not all reach it. */
void bucket_choose_access(struct provider *provider, const struct requirements *requirements,
                          const char *cluster, Dt__JobSpec *draft);
/* New access, for a job that is running. Also deletes the old versions of its blocks. */
Dt__StoreAccess *bucket_grant(struct pool *pool, const char *address, struct dt_err *err);
/* A job's versions must outrank those that it found in the bucket. */
uint64_t bucket_least_epoch(const Dt__JobSpec *spec);
/* Waits while any of these nodes is sending a last checkpoint. */
void bucket_await(struct nodes nodes);

/* False with no store, and where the nodes have credentials of their own. */
bool bucket_access_runs_out(const Dt__JobSpec *spec);
/* Gives a job that has no store the provider's own, if it has one. */
int bucket_of_provider(struct provider *provider, const struct requirements *requirements,
                       const char *cluster, struct pool *pool, Dt__JobSpec *draft,
                       struct dt_err *err);
/* Within that, for one of several independent jobs. */
void bucket_give_own_folder(struct pool *pool, Dt__JobSpec *spec, uint32_t node);
