/* Telling workers that work from workers that hang, with no help from the script. */
#pragma once

#include <sys/types.h>

#include "agent/gpu/smi.h"

enum {
    ACTIVITY_GPUS = 64
};

struct activity {
    int64_t at;
    double cpu_ms, io_bytes, traffic_bytes;
    double main_threads_wrote; /* bytes, wherever to */
    size_t gpu_count;
    struct gpu_activity {
        double utilization, power_share, memory_mib, memory_utilization;
    } gpus[ACTIVITY_GPUS];
};

/* Of these processes and all their descendants. */
struct activity activity_sample(const pid_t *pids, size_t count, const struct gpu_list *gpus);
bool activity_shows_work(const struct activity *before, const struct activity *after);
/* "sleeping in futex_wait, 14 threads" */
char *activity_describe(struct pool *pool, pid_t pid);
