/* The dynamically linked programs that the static agent carries, for what it cannot do itself:
 * be loaded into a worker, or load the node's own libraries. Their source is in programs/. */
#pragma once

#include "common/buf.h"
#include "common/err.h"
#include "common/pool.h"

enum embedded {
    EMBEDDED_SHIM,
    EMBEDDED_NCCL_CHECK,
    EMBEDDED_XID_WATCH,
    EMBEDDED_PYTHON_PATH,
    EMBEDDED_PYTHON /* its path is that of sitecustomize.py, which has the package beside it */
};

/* Writes it out if need be, to a place from which it can be run or preloaded. */
const char *embedded_path(struct pool *pool, const char *state_folder, enum embedded which,
                          struct dt_err *err);
/* Removes any that had to be written outside the state folder. */
void embedded_clean_up(void);

/* Passes each line that this output completes to `take`. Overlong ones are dropped. */
void embedded_read_lines(struct buf *unfinished, const char *data, size_t size,
                         void (*take)(void *context, char *line), void *context);
/* The value in an embedded program's line "dtrain KEY VALUE", or NULL for any other line. */
const char *embedded_value(const char *line, const char *key);
