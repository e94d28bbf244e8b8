/* The dynamically linked programs that the static agent carries, for what it cannot do itself:
 * be loaded into a worker, or load the node's own libraries. Their source is in carried/. */
#pragma once

#include "common/buf.h"
#include "common/err.h"
#include "common/pool.h"

enum carried {
    CARRIED_SHIM,
    CARRIED_NCCL_CHECK,
    CARRIED_XID_WATCH,
    CARRIED_BAR_HOOK
};

/* Writes it out if need be, to a place from which it can be run or preloaded. */
const char *carried_path(struct pool *pool, const char *state_folder, enum carried which,
                         struct dt_err *err);
/* Removes any that had to be written outside the state folder. */
void carried_clean_up(void);

/* Passes each line that this output completes to `take`. Overlong ones are dropped. */
void carried_read_lines(struct buf *unfinished, const char *data, size_t size,
                        void (*take)(void *context, char *line), void *context);
/* The value in a carried program's line "dtrain KEY VALUE", or NULL for any other line. */
const char *carried_value(const char *line, const char *key);
