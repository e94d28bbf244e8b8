#include "agent/checkpoint/rhythm.h"

#define SHORTEST_QUIET_MS 40

enum {
    BUSY_SETTLE_TIMES = 2,
    LEAST_REPEATS = 2
};

void rhythm_note_change(struct rhythm *rhythm, int64_t now)
{
    int64_t pause_ms = now - rhythm->changed_at;
    int64_t *longest_ms = &rhythm->longest_pause_ms[rhythm->repeats % RHYTHM_SAVES];
    if (!rhythm->changed_at || pause_ms >= rhythm->settle_ms)
        *rhythm = (struct rhythm){rhythm->settle_ms, .busy_since = now};
    else
        *longest_ms = MAX(*longest_ms, pause_ms);
    rhythm->changed_at = now;
}

void rhythm_note_file(struct rhythm *rhythm, uint64_t shape)
{
    for (size_t i = 0; i < rhythm->shape_count; i++) {
        if (rhythm->shapes[i] == shape) {
            /* Forgetting the rest makes the other files of the same save no further repeats. */
            rhythm->longest_pause_ms[++rhythm->repeats % RHYTHM_SAVES] = 0;
            rhythm->shape_count = 0;
        }
    }
    if (rhythm->shape_count < RHYTHM_SHAPES)
        rhythm->shapes[rhythm->shape_count++] = shape;
}

int64_t rhythm_quiet_ms(const struct rhythm *rhythm)
{
    if (rhythm->repeats < LEAST_REPEATS ||
        rhythm->changed_at - rhythm->busy_since < BUSY_SETTLE_TIMES * rhythm->settle_ms)
        return rhythm->settle_ms;
    int64_t quiet_ms = SHORTEST_QUIET_MS;
    for (size_t i = 0; i < RHYTHM_SAVES; i++)
        quiet_ms = MAX(quiet_ms, rhythm->longest_pause_ms[i] / 2);
    return MIN(quiet_ms, rhythm->settle_ms);
}
