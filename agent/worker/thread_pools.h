/* Libraries start a thread for each core that they see. A container may see hundreds of cores and
 * be allowed only a thousand threads, which a few such pools use up. */
#pragma once

#include "common/pool.h"

struct thread_limits {
    double cores;        /* that a process sees */
    double quota, tasks; /* the cores' worth of time, and the threads; INFINITY without a limit */
};

/* The tightest of this process's cgroups, v1 or v2. `root` is "" but in tests. */
struct thread_limits thread_limits_read(const char *root);
/* Only where threads are scarce, sets the size of each pool for which `env` has none. */
void thread_pools_cap(struct pool *pool, struct strings *env, struct thread_limits limits,
                      uint32_t workers);
