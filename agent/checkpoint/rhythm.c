#include "agent/checkpoint/rhythm.h"

#include <string.h>

#define SHORTEST_QUIET_MS 40

enum {
    BUSY_SETTLE_TIMES = 2,
    STARVED_SETTLE_TIMES = 12,
    LEAST_REPEATS = 2
};

static void note_pause(struct rhythm *rhythm, struct pause pause)
{
    struct pause *pauses = rhythm->pauses;
    while (rhythm->pause_count && pauses[rhythm->pause_count - 1].length_ms <= pause.length_ms)
        rhythm->pause_count--;
    /* One long pause must not count for ever. */
    while (rhythm->pause_count &&
           pause.ended_at - pauses[0].ended_at > BUSY_SETTLE_TIMES * rhythm->settle_ms)
        memmove(pauses, pauses + 1, --rhythm->pause_count * sizeof *pauses);
    if (rhythm->pause_count < RHYTHM_PAUSES)
        pauses[rhythm->pause_count++] = pause;
}

void rhythm_note_change(struct rhythm *rhythm, int64_t now)
{
    int64_t pause_ms = now - rhythm->changed_at;
    if (!rhythm->changed_at || pause_ms >= rhythm->settle_ms)
        *rhythm = (struct rhythm){rhythm->settle_ms, .busy_since = now};
    else
        note_pause(rhythm, (struct pause){now, pause_ms});
    rhythm->changed_at = now;
}

void rhythm_note_file(struct rhythm *rhythm, uint64_t name, bool anew)
{
    int64_t now = rhythm->changed_at;
    struct shape *shape = NULL, *stale = NULL;
    for (struct shape *known = rhythm->shapes; known < rhythm->shapes + rhythm->shape_count;
         known++) {
        if (now - known->changed_at >= rhythm->settle_ms)
            stale = known;
        else if (known->name == name)
            shape = known;
    }
    if (shape) {
        shape->repeats += anew && shape->counted_at != now;
        shape->counted_at = anew ? now : shape->counted_at;
        shape->changed_at = now;
    } else if (stale || rhythm->shape_count < RHYTHM_SHAPES) {
        *(stale ? stale : &rhythm->shapes[rhythm->shape_count++]) =
            (struct shape){name, now, now, 0};
    } else {
        rhythm->overflowed_at = now;
    }
}

int64_t rhythm_quiet_ms(const struct rhythm *rhythm)
{
    if (rhythm->changed_at - rhythm->busy_since < BUSY_SETTLE_TIMES * rhythm->settle_ms)
        return rhythm->settle_ms;
    int64_t unsettled_at = rhythm->overflowed_at;
    bool any_repeats = false;
    for (const struct shape *shape = rhythm->shapes; shape < rhythm->shapes + rhythm->shape_count;
         shape++) {
        if (shape->repeats < LEAST_REPEATS)
            unsettled_at = MAX(unsettled_at, shape->changed_at);
        any_repeats = any_repeats || shape->repeats >= LEAST_REPEATS;
    }
    int64_t quiet_ms =
        MAX(SHORTEST_QUIET_MS, rhythm->pause_count ? rhythm->pauses[0].length_ms / 2 : 0);
    bool is_starved =
        rhythm->went_on_at - rhythm->busy_since >= BUSY_SETTLE_TIMES * rhythm->settle_ms ||
        (rhythm->changed_at - rhythm->busy_since) / STARVED_SETTLE_TIMES >= rhythm->settle_ms;
    if (is_starved)
        return MIN(quiet_ms, rhythm->settle_ms);
    if (unsettled_at)
        quiet_ms = MAX(quiet_ms, unsettled_at + rhythm->settle_ms - rhythm->changed_at);
    return any_repeats ? MIN(quiet_ms, rhythm->settle_ms) : rhythm->settle_ms;
}
