/* Keeps the providers' account keys off the nodes, whose owners can read anything there. */
#pragma once

#include "coordinator/cluster/cluster.h"
#include "coordinator/code/bundle.h"

/* Drops a secret that holds the key, as a project's .env often does. Fails if the key is anywhere
 * else in the job, or in a small file of the code. */
int keep_account_keys_home(const struct cluster *cluster, Dt__JobSpec *spec,
                           const struct bundle *bundle, struct dt_err *err);
