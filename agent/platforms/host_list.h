/* Slurm's host lists, such as g[08-10,15],login or r[1-2]n[3-4]. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

/* Gives at least one name, and fails as soon as there are more than `limit`. */
int host_list_expand(struct pool *pool, const char *list, size_t limit, struct strings *hosts,
                     struct dt_err *err);
