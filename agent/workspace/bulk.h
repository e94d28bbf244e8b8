/* Bulk: what a script downloads or unpacks before its first training step, and only reads
 * afterwards. The script can make it again, so it is neither copied nor fetched. */
#pragma once

#include "agent/workspace/scope.h"

#define BULK_BYTES GIB

struct bulk_found {
    Dt__Bulk **items;
    size_t count;
    bool has_unread; /* something is as large, but may be a result as nothing has read it */
};

/* Among the files that changed from `from` until `until`. Passes over the folders that hold any of
 * `wanted`. */
int bulk_find(struct pool *pool, const struct scope *scope, struct strings wanted, int64_t from,
              int64_t until, struct bulk_found *found, struct dt_err *err);
bool bulk_covers(const Dt__StoredWorkspace *record, const char *path, const struct stat *info,
                 bool is_for_results);
