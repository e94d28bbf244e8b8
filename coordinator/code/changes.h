/* Which commit the code is of, and how it differs from that. */
#pragma once

#include "coordinator/code/bundle.h"

/* Returns the commit, or NULL if git knows of none. Adds a patch of what is sent, new files too,
 * with each line that has a secret spoilt. `masked` has the values that are known to be secret. */
const char *code_find_changes(struct pool *pool, const struct bundle *bundle,
                              const struct strings *masked, struct buf *diff);
