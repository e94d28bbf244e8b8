#include "agent/checkpoint/pace.h"

#include <math.h>

#define SLOWING 0.04
#define MEMORY_US 5e6
#define CAPACITY_MEMORY_US 600e6
/* A burst into the link's buffers must not pass for its speed. */
#define CAPACITY_WINDOW_US 500000
#define HEADERS_FACTOR 1.06
#define IDLE_BYTES_PER_S (32.0 * KIB) /* logs and heartbeats */
#define SLOWEST_BYTES_PER_S (16.0 * KIB)
/* Copies run freely for so long, which shows what the link can carry. */
#define PROBE_US 1000000
#define PROBE_EVERY_US 60000000

static void sample_capacity(struct pace_of_copies *pace, double sent, int64_t now_us)
{
    double window_us = (double)(now_us - pace->window_at_us);
    if (window_us < CAPACITY_WINDOW_US)
        return;
    if (pace->window_at_us)
        pace->capacity = fmax(pace->capacity * exp(-window_us / CAPACITY_MEMORY_US),
                              (sent - pace->sent_before_window) * 1e6 / window_us);
    pace->window_at_us = now_us;
    pace->sent_before_window = sent;
}

void pace_sample(struct pace_of_copies *pace, double sent, int64_t now_us)
{
    HOLD(&pace->lock);
    double window_us = (double)(now_us - pace->sampled_at_us);
    if (!isfinite(sent) || window_us <= 0)
        return;
    if (pace->sampled_at_us) {
        double rate = fmax(sent - pace->sent, 0) * 1e6 / window_us;
        /* A socket's buffer shifts a copy's bytes in time, so this may be negative for a while. */
        double others = rate - pace->own_bytes * HEADERS_FACTOR * 1e6 / window_us;
        pace->others += (others - pace->others) * (1 - exp(-window_us / MEMORY_US));
    }
    sample_capacity(pace, sent, now_us);
    pace->sampled_at_us = now_us;
    pace->sent = sent;
    pace->own_bytes = 0;
}

void pace_count(struct pace_of_copies *pace, uint64_t bytes)
{
    HOLD(&pace->lock);
    pace->own_bytes += (double)bytes;
}

int64_t pace_pause_us(struct pace_of_copies *pace, uint64_t bytes, int64_t now_us)
{
    HOLD(&pace->lock);
    if (!pace->probed_at_us || now_us - pace->probed_at_us >= PROBE_EVERY_US)
        pace->probed_at_us = now_us;
    if (pace->others < IDLE_BYTES_PER_S || now_us - pace->probed_at_us < PROBE_US)
        return 0;
    double share = SLOWING / (SLOWING + pace->others / fmax(pace->capacity, pace->others));
    double rate = fmax(share * pace->capacity, SLOWEST_BYTES_PER_S);
    pace->free_at_us = MAX(pace->free_at_us, now_us) + (int64_t)((double)bytes * 1e6 / rate);
    return pace->free_at_us - now_us;
}
