#include "agent/checkpoint/settle_time.h"

#include <string.h>

#define SHORTEST_QUIET_MS 40

enum {
    BUSY_SETTLE_TIMES = 2,
    STARVED_SETTLE_TIMES = 12,
    LEAST_REPEATS = 2
};

static void note_pause(struct settle_time *settle, struct pause pause)
{
    struct pause *pauses = settle->pauses;
    while (settle->pause_count && pauses[settle->pause_count - 1].length_ms <= pause.length_ms)
        settle->pause_count--;
    /* One long pause must not count for ever. */
    while (settle->pause_count &&
           pause.ended_at - pauses[0].ended_at > BUSY_SETTLE_TIMES * settle->settle_ms)
        memmove(pauses, pauses + 1, --settle->pause_count * sizeof *pauses);
    if (settle->pause_count < SETTLE_TIME_PAUSES)
        pauses[settle->pause_count++] = pause;
}

void settle_time_note_change(struct settle_time *settle, int64_t now)
{
    int64_t pause_ms = now - settle->changed_at;
    if (!settle->changed_at || pause_ms >= settle->settle_ms)
        *settle = (struct settle_time){settle->settle_ms, .busy_since = now};
    else
        note_pause(settle, (struct pause){now, pause_ms});
    settle->changed_at = now;
}

void settle_time_note_file(struct settle_time *settle, uint64_t name, bool anew)
{
    int64_t now = settle->changed_at;
    struct shape *shape = NULL, *stale = NULL;
    for (struct shape *known = settle->shapes; known < settle->shapes + settle->shape_count;
         known++) {
        if (now - known->changed_at >= settle->settle_ms)
            stale = known;
        else if (known->name == name)
            shape = known;
    }
    if (shape) {
        shape->repeats += anew && shape->counted_at != now;
        shape->counted_at = anew ? now : shape->counted_at;
        shape->changed_at = now;
    } else if (stale || settle->shape_count < SETTLE_TIME_SHAPES) {
        *(stale ? stale : &settle->shapes[settle->shape_count++]) =
            (struct shape){name, now, now, 0};
    } else {
        settle->overflowed_at = now;
    }
}

int64_t settle_time_quiet_ms(const struct settle_time *settle)
{
    if (settle->changed_at - settle->busy_since < BUSY_SETTLE_TIMES * settle->settle_ms)
        return settle->settle_ms;
    int64_t unsettled_at = settle->overflowed_at;
    bool any_repeats = false;
    for (const struct shape *shape = settle->shapes; shape < settle->shapes + settle->shape_count;
         shape++) {
        if (shape->repeats < LEAST_REPEATS)
            unsettled_at = MAX(unsettled_at, shape->changed_at);
        any_repeats = any_repeats || shape->repeats >= LEAST_REPEATS;
    }
    int64_t quiet_ms =
        MAX(SHORTEST_QUIET_MS, settle->pause_count ? settle->pauses[0].length_ms / 2 : 0);
    bool is_starved =
        settle->went_on_at - settle->busy_since >= BUSY_SETTLE_TIMES * settle->settle_ms ||
        (settle->changed_at - settle->busy_since) / STARVED_SETTLE_TIMES >= settle->settle_ms;
    if (is_starved)
        return MIN(quiet_ms, settle->settle_ms);
    if (unsettled_at)
        quiet_ms = MAX(quiet_ms, unsettled_at + settle->settle_ms - settle->changed_at);
    return any_repeats ? MIN(quiet_ms, settle->settle_ms) : settle->settle_ms;
}
