/* Keeps a --checkpoint-store from billing for the blocks that have been overwritten.
 *
 * A signed URL cannot name a version that does not exist yet, so a node cannot delete one. The
 * laptop does, and a lifecycle rule stands in for it while it sleeps. */
#pragma once

#include "storage/store.h"

/* Soft delete is the one thing that cannot be helped. */
void old_blocks_warn(struct store *store);
/* When a job is about to start, from time to time, and when it is over. */
void old_blocks_begin(const char *address);
void old_blocks_drop(struct store *store);
void old_blocks_end(const char *address);
