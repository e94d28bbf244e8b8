/* Judges whether output is a steady trickle: so frequent that waking for each line costs, and so
 * slow that a pipe cannot fill during a nap. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TRICKLE_NAP_MS 80

struct trickle {
    int64_t began_at, read_at;
    int64_t excess_bytes; /* above a trickle's rate */
};

/* Takes one read, which was awaited for `waited_ms`. Returns whether to nap before the next. */
bool trickle_step(struct trickle *trickle, size_t bytes, int64_t waited_ms, int64_t now);
