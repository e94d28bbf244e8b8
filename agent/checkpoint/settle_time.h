/* How long a checkpoint folder must be quiet before it is taken to be whole. No I/O.
 *
 * That is the settle time, unless some files are written again and again within it. Half the
 * longest recent pause will then do for those, as that pause is one between saves. Other files
 * still settle, unless new ones keep coming while training goes on, or for a very long time. */
#pragma once

#include "common/base.h"

enum {
    SETTLE_TIME_SHAPES = 256,
    SETTLE_TIME_PAUSES = 64
};

struct settle_time {
    int64_t settle_ms;
    int64_t changed_at, busy_since;
    int64_t went_on_at; /* as in `struct steps`; the caller keeps it up */
    struct shape {
        uint64_t name;
        int64_t changed_at, counted_at;
        int repeats; /* each within the settle time of the last change */
    } shapes[SETTLE_TIME_SHAPES];
    size_t shape_count;
    int64_t overflowed_at;
    struct pause {
        int64_t ended_at, length_ms;
    } pauses[SETTLE_TIME_PAUSES]; /* each longer than all later ones */
    size_t pause_count;
};

void settle_time_note_change(struct settle_time *settle, int64_t now);
/* After that, for each file that changed. It is `anew` unless it has merely grown. */
void settle_time_note_file(struct settle_time *settle, uint64_t name, bool anew);
int64_t settle_time_quiet_ms(const struct settle_time *settle);
