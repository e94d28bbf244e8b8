/* DTRAIN_HOME. docs/architecture.md lists what it holds. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

enum {
    CLUSTER_NAME_LIMIT = 32
};

/* An absolute path below DTRAIN_HOME, which need not exist. Any thread may ask. */
char *home_path(struct pool *pool, const char *format, ...) PRINTF_LIKE(2, 3);
int home_check(struct dt_err *err);

/* Keeps other commands on this laptop from changing the cluster. Returns a descriptor to close. */
int cluster_lock(const char *cluster, struct dt_err *err);

/* A short list of remembered strings in NAME.json, newest last. It is only ever a convenience, so
 * a file that cannot be read is an empty list and a warning, and is not written over. */
struct strings home_list_load(struct pool *pool, const char *name);
void home_list_add(const char *name, const char *item);
void home_list_remove(const char *name, const char *item);
