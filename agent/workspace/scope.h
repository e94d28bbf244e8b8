/* Which files are a job's: all that it creates or changes, less what can be made again. That is
 * the code, staged data, what setup wrote, Python environments, caches and bulk. */
#pragma once

#include "agent/workspace/workspace.h"
#include "lib/files/file_list.h"

/* A folder on this node, and the name that it has among the job's files. */
struct scope_root {
    const char *path, *real;
};

struct scope {
    struct scope_root *roots; /* the first has the empty name */
    size_t root_count;
    struct strings named; /* folders whose files count however old they are; "" is the first root */
    int64_t since;        /* files that changed earlier are not the job's */
    bool is_for_results;  /* which also have dtrain's own logs, and the small files beside bulk */

    const char *script; /* its real path, where no list of the code has it; or NULL */
    const char *state_folder;
    const Dt__StoredWorkspace *record;
    struct file_list code;
    const Dt__StoredStamps *staged;
};

/* The workspace, and with `is_rented` the rest of the machine. The caller may change the roots,
 * and sets `named` and `since`. */
struct scope scope_of_workspace(struct pool *pool, struct workspace *workspace, bool is_rented);

/* Where a file is on this node, or would be. */
char *scope_locate(const struct scope *scope, struct pool *pool, const char *path);
bool scope_is_outside(const char *path);
bool scope_is_named(const struct scope *scope, const char *path);
bool scope_is_code(const struct scope *scope, const char *path, const struct stat *info);
bool scope_takes_file(const struct scope *scope, const char *path, const struct stat *info);
bool scope_enters_folder(const char *path, const char *real);
