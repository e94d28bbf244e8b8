/* Keeping copies out of the way of the workers' own traffic.
 *
 * If the workers use the link for a share D of the time, copies that take a share S of it slow
 * them by D * S / (1 - S). S is chosen to make that 4%, so an idle link is used in full.
 */
#pragma once

#include "common/thread.h"

struct pace_of_copies {
    struct monitor lock;
    int64_t sampled_at_us, free_at_us;
    double sent, own_bytes;  /* by the node at the last sample, and by copies since */
    double capacity, others; /* bytes a second: the most that was seen, and the workers' of late */
    double sent_before_window;
    int64_t probed_at_us, window_at_us;
};

/* Call often while workers run, with all that the node has sent so far. */
void pace_sample(struct pace_of_copies *pace, double sent, int64_t now_us);
/* A copy has just sent so many bytes. The second says how many microseconds it is then to pause. */
void pace_count(struct pace_of_copies *pace, uint64_t bytes);
int64_t pace_pause_us(struct pace_of_copies *pace, uint64_t bytes, int64_t now_us);
