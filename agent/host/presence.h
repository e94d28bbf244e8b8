/* Whether an agent is running in a state folder, and which build it is. */
#pragma once

#include <sys/types.h>

#include "common/err.h"
#include "common/pool.h"

/* Marks the folder as this process's until it exits. Returns the descriptor that holds the mark,
 * or fails with DT_EEXISTS. */
int presence_claim(const char *state_folder, struct dt_err *err);
/* The agent's pid, or 0. Never call it from that agent: closing any descriptor drops the mark. */
pid_t presence_find(const char *state_folder);
/* True too for an agent on another host that shares the folder, which has no pid here. */
bool presence_is_claimed(const char *state_folder);
/* Empty if the executable cannot be read. */
const char *presence_build(struct pool *pool, const char *executable);
