#include "agent/vitals/signs.h"

#include <math.h>
#include <stdlib.h>

#include "common/pool.h"

#define PACE_WINDOW_MS MINUTES(1)
#define DISK_WINDOW_MS MINUTES(10) /* long enough for old checkpoints to be deleted too */
#define LEAST_FREE_MIB 256
#define BEHIND_SHARE 0.8
#define LEAST_STEPS_BEHIND 10
#define LEAST_LOAD_GAP 30

bool alarm_step(struct alarm *alarm, bool is_trouble, int64_t must_last_ms, int64_t now)
{
    if (!is_trouble) {
        *alarm = (struct alarm){.raised_at = alarm->raised_at};
        return false;
    }
    alarm->since = alarm->since ? alarm->since : now;
    if (alarm->has_rung || now - alarm->since < must_last_ms ||
        (alarm->raised_at && now - alarm->raised_at < RAISE_AGAIN_MS))
        return false;
    alarm->raised_at = now;
    return alarm->has_rung = true;
}

void pace_note(struct pace *pace, double step, int64_t now)
{
    struct mark mark = {now, step};
    if (isnan(step) || (pace->latest.at && step == pace->latest.step))
        return;
    /* The first step has the start-up in it, so it only marks a beginning. */
    if (!pace->latest.at || step < pace->latest.step)
        *pace = (struct pace){{0}, {0}, mark};
    else if (!pace->older.at)
        pace->older = pace->newer = mark;
    else if (now - pace->newer.at >= PACE_WINDOW_MS)
        *pace = (struct pace){pace->newer, mark, mark};
    pace->latest = mark;
}

double pace_rate(const struct pace *pace)
{
    int64_t took_ms = pace->latest.at - pace->older.at;
    return pace->older.at && took_ms > 0
               ? (pace->latest.step - pace->older.step) * 1000 / (double)took_ms
               : NAN;
}

bool disk_is_filling(struct disk_watch *watch, double free_mib, int64_t now)
{
    if (!watch->marked_at || now - watch->marked_at >= DISK_WINDOW_MS)
        *watch = (struct disk_watch){now, free_mib,
                                     watch->marked_at ? (watch->marked_free_mib - free_mib) /
                                                            (double)(now - watch->marked_at)
                                                      : 0};
    return free_mib < LEAST_FREE_MIB || free_mib < watch->mib_per_ms * (double)MINUTES(60);
}

static int compare_numbers(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double middle_of(const struct standing *nodes, size_t count, bool of_steps)
{
    AUTO(pool_free) struct pool pool = {0};
    double *known = POOL_NEW(&pool, double, count + 1);
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        known[found] = of_steps ? nodes[i].step : nodes[i].gpu_load;
        found += isfinite(known[found]) != 0;
    }
    qsort(known, found, sizeof *known, compare_numbers);
    return found ? known[found / 2] : NAN;
}

struct standing standing_usual(const struct standing *nodes, size_t count)
{
    return (struct standing){middle_of(nodes, count, true), middle_of(nodes, count, false)};
}

enum lag standing_judge(struct standing node, struct standing usual)
{
    if (node.step < usual.step * BEHIND_SHARE && node.step <= usual.step - LEAST_STEPS_BEHIND)
        return BEHIND_IN_STEPS;
    return node.gpu_load <= usual.gpu_load - LEAST_LOAD_GAP ? KEEPS_OTHERS_WAITING : NO_LAG;
}
