/* Getting the hooks of agent/embedded/programs/python/ into a worker, and seeing that they are. */
#pragma once

#include <sys/types.h>

#include "agent/worker/process.h"

/* For progress bars and the timing of steps. A worker that cannot have them goes without. */
void python_hooks_offer(struct pool *pool, const char *state_folder, struct process_spec *spec);
/* Also where a script sets PYTHONPATH itself. After python_hooks_offer(). */
int python_hooks_insist(struct pool *pool, const char *state_folder, struct strings *env,
                        struct dt_err *err);
/* `sync_every` may be 0. */
int python_hooks_require_low_traffic(struct pool *pool, const char *state_folder,
                                     int64_t sync_every, struct strings *env, struct dt_err *err);
/* Whether this process or one below it has begun to join a process group without them. */
bool python_hooks_are_bypassed(pid_t pid);
