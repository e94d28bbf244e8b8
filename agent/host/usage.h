/* CPU, memory, disk and network. Whatever cannot be read is NaN. */
#pragma once

#include "common/thread.h"
#include "proto/message.h"

struct usage_counters {
    int64_t at;
    double cpu_busy, cpu_total, received, sent;
};

struct usage {
    struct monitor lock;
    struct usage_counters older, newer;
};

void usage_init(struct usage *usage);
/* Call every few seconds. Rates cover the time since the call before the last. */
void usage_sample(struct usage *usage);
Dt__Host *usage_report(struct usage *usage, struct pool *pool, const char *workspace);
