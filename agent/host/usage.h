/* CPU, memory, disk and network. Whatever cannot be read is NaN. */
#pragma once

#include "common/thread.h"
#include "proto/message.h"

enum {
    USAGE_SAMPLES = 30
};

struct usage_counters {
    int64_t at;
    double cpu_busy, cpu_total, received, sent;
};

struct usage {
    struct monitor lock;
    struct usage_counters first;
    struct usage_counters samples[USAGE_SAMPLES]; /* a ring */
    size_t sample_count;
};

struct usage_counters usage_read_counters(void);
double usage_sent_bytes(void);
void usage_init(struct usage *usage);
/* Call every two seconds. Rates cover the time since the call before the last, but those of
 * traffic all the samples, as it comes in bursts. */
void usage_sample(struct usage *usage);
Dt__Host *usage_report(struct usage *usage, struct pool *pool, const char *workspace);
Dt__Traffic *usage_traffic(struct usage *usage, struct pool *pool);
