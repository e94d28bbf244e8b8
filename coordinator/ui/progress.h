/* Progress of a transfer: a bar on a terminal, and elsewhere a line now and then. */
#pragma once

#include "common/thread.h"

struct progress {
    struct monitor lock;
    const char *verb;
    uint64_t done, total;
    int64_t began_at, shown_at;
};

void progress_begin(struct progress *progress, const char *verb);
/* Both from any thread. The second fits struct transfer_meter. */
void progress_expect(struct progress *progress, uint64_t bytes);
void progress_advance(void *progress, uint64_t bytes);
void progress_forgo(struct progress *progress, uint64_t bytes); /* that were expected */
void progress_reach(struct progress *progress, uint64_t done, uint64_t total);
void progress_end(struct progress *progress);
