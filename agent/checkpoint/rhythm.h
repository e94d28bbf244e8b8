/* How long a checkpoint folder must be quiet before it is taken to be whole. No I/O.
 *
 * That is the settle time, unless the script saves so often that it never passes. This shows as the
 * same files being written again and again, and the longest pause is then one between saves. */
#pragma once

#include "common/base.h"

enum {
    RHYTHM_SHAPES = 64,
    RHYTHM_SAVES = 4
};

struct rhythm {
    int64_t settle_ms;
    int64_t changed_at, busy_since;
    /* In each of the latest saves, as one long pause must not count for ever. */
    int64_t longest_pause_ms[RHYTHM_SAVES];
    uint64_t shapes[RHYTHM_SHAPES]; /* of the files that have appeared since `busy_since` */
    size_t shape_count, repeats;
};

void rhythm_note_change(struct rhythm *rhythm, int64_t now);
/* After that, for each file that the change brought or began to write anew. */
void rhythm_note_file(struct rhythm *rhythm, uint64_t shape);
int64_t rhythm_quiet_ms(const struct rhythm *rhythm);
