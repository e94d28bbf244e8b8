/* How long a checkpoint folder must be quiet before it is taken to be whole. No I/O.
 *
 * That is the settle time, unless some files are written again and again within it. Half the
 * longest recent pause will then do for those, as that pause is one between saves. Other files
 * still settle, unless new ones keep coming while training goes on, or for a very long time. */
#pragma once

#include "common/base.h"

enum {
    RHYTHM_SHAPES = 256,
    RHYTHM_PAUSES = 64
};

struct rhythm {
    int64_t settle_ms;
    int64_t changed_at, busy_since;
    int64_t went_on_at; /* as in `struct steps`; the caller keeps it up */
    struct shape {
        uint64_t name;
        int64_t changed_at, counted_at;
        int repeats; /* each within the settle time of the last change */
    } shapes[RHYTHM_SHAPES];
    size_t shape_count;
    int64_t overflowed_at;
    struct pause {
        int64_t ended_at, length_ms;
    } pauses[RHYTHM_PAUSES]; /* each longer than all later ones */
    size_t pause_count;
};

void rhythm_note_change(struct rhythm *rhythm, int64_t now);
/* After that, for each file that changed. It is `anew` unless it has merely grown. */
void rhythm_note_file(struct rhythm *rhythm, uint64_t name, bool anew);
int64_t rhythm_quiet_ms(const struct rhythm *rhythm);
