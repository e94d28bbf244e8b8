/* Judging a job's figures over time. No I/O and no clock. */
#pragma once

#include "common/clock.h"

#define IDLE_GPU_MS MINUTES(5)
#define THROTTLED_MS SECONDS(10)
#define STRAGGLING_MS MINUTES(2)
#define RAISE_AGAIN_MS MINUTES(60)

/* Start from {0}, as the others. */
struct alarm {
    int64_t since, raised_at;
    bool has_rung; /* in this spell */
};

/* True once in each spell in which the trouble lasts that long, and at most once an hour. */
bool alarm_step(struct alarm *alarm, bool is_trouble, int64_t must_last_ms, int64_t now);

/* Steps a second, over the last minute or two. */
struct pace {
    struct mark {
        int64_t at;
        double step;
    } older, newer, latest;
};

void pace_note(struct pace *pace, double step, int64_t now);
double pace_rate(const struct pace *pace); /* NaN until there have been two steps */

struct disk_watch {
    int64_t marked_at;
    double marked_free_mib, mib_per_ms;
};

/* Whether it is nearly full, or at this rate will be within the hour. */
bool disk_is_filling(struct disk_watch *watch, double free_mib, int64_t now);

/* Either may be NaN. */
struct standing {
    double step, gpu_load;
};

enum lag {
    NO_LAG,
    BEHIND_IN_STEPS,
    KEEPS_OTHERS_WAITING /* whose GPUs spin at full load in the all-reduce meanwhile */
};

/* Of the upper half's lowest, so that of two nodes the better one is the measure. */
struct standing standing_usual(const struct standing *nodes, size_t count);
enum lag standing_judge(struct standing node, struct standing usual);
