/* --stop-early: whether a trial's best score so far is worse than the median of the others' at the
 * same step. No I/O. */
#pragma once

#include "lib/job/history.h"

enum {
    SCORES_KEPT = 32
};

/* Start from {0}. Lower is better. */
struct scores {
    size_t count;
    struct {
        double step, best;
    } points[SCORES_KEPT];
    double reached;   /* the trial's latest step */
    double last_step; /* of its whole training, if that is known; or 0 */
};

/* A script that prints no steps has its scores counted instead. */
void scores_read(struct scores *scores, const struct history *curves, bool maximizes);
bool scores_trail(const struct scores *all, size_t count, size_t which);
