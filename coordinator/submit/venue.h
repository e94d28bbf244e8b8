/* Where each cluster's jobs go, so that only the first command need be told. */
#pragma once

#include "coordinator/providers/job_provider.h"

/* Adds to what was given: the cluster's own venue, or else the last one used with the provider.
 * Nothing is added if another host, address or project was given. */
int venue_recall(struct pool *pool, const char *cluster, const char *provider, struct venue *venue,
                 struct dt_err *err);
int venue_save(const char *cluster, const char *provider, const struct venue *venue,
               struct dt_err *err);
/* For a host that has gone. */
void venue_forget(const char *cluster, const char *provider);
