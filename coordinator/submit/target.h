/* Where each cluster's jobs go, so that only the first command need be told. */
#pragma once

#include "coordinator/submit/platform.h"

/* Adds the cluster's target to what was given, unless that is another host, address or project. */
int target_recall(struct pool *pool, const char *cluster, const char *platform,
                  struct settings *target, struct dt_err *err);
/* The same from the last target with a host, of any cluster. */
int target_recall_last(struct pool *pool, const char *platform, struct settings *target,
                       struct dt_err *err);
bool target_is_saved(const char *cluster, const char *platform);
char *target_describe(struct pool *pool, const struct settings *target); /* as flags */
void target_add_words(struct pool *pool, const struct settings *target, struct strings *words);
/* Describes the cluster's target, or returns NULL if it has none but this. */
const char *target_if_other(struct pool *pool, const char *cluster, const char *platform,
                            const struct settings *target);
int target_save(const char *cluster, const char *platform, const struct settings *target,
                struct dt_err *err);
/* For a host that has gone. */
void target_forget(const char *cluster, const char *platform);
