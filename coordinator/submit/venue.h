/* Where each cluster's jobs go, so that only the first command need be told. */
#pragma once

#include "coordinator/providers/job_provider.h"

/* Adds the cluster's venue to what was given, unless that is another host, address or project. */
int venue_recall(struct pool *pool, const char *cluster, const char *provider, struct venue *venue,
                 struct dt_err *err);
/* The same from the last venue with a host, of any cluster. */
int venue_recall_last(struct pool *pool, const char *provider, struct venue *venue,
                      struct dt_err *err);
bool venue_is_saved(const char *cluster, const char *provider);
char *venue_describe(struct pool *pool, const struct venue *venue); /* as flags */
/* Describes the cluster's venue, or returns NULL if it has none but this. */
const char *venue_if_other(struct pool *pool, const char *cluster, const char *provider,
                           const struct venue *venue);
int venue_save(const char *cluster, const char *provider, const struct venue *venue,
               struct dt_err *err);
/* For a host that has gone. */
void venue_forget(const char *cluster, const char *provider);
