#include "coordinator/sweep/median.h"

#include <math.h>
#include <stdlib.h>

#define EARLIEST_SHARE 0.2 /* of the training; before that, a slow starter may yet win */
#define LATEST_SHARE 0.8   /* after that, little is saved, and the last save could be cut off */

enum {
    LEAST_OTHERS = 3
};

static void add_point(struct scores *scores, double step, double best)
{
    if (scores->count == SCORES_KEPT) {
        /* The one whose neighbours are closest goes, so the rest stay spread out. */
        size_t drop = 1;
        for (size_t i = 2; i + 1 < SCORES_KEPT; i++)
            if (scores->points[i + 1].step - scores->points[i - 1].step <
                scores->points[drop + 1].step - scores->points[drop - 1].step)
                drop = i;
        for (scores->count--; drop < scores->count; drop++)
            scores->points[drop] = scores->points[drop + 1];
    }
    scores->points[scores->count].step = step;
    scores->points[scores->count++].best = best;
}

void scores_read(struct scores *scores, const struct history *curves, bool maximizes)
{
    double best = INFINITY, latest = NAN, offset = 0, step = 0, reports = 0;
    scores->count = 0;
    for (const struct sample *one = curves->samples; one < curves->samples + curves->count; one++) {
        bool is_new = !isnan(one->score) && one->score != latest;
        /* Steps may begin again with each epoch. After a restart they go back to a save. */
        if (one > curves->samples && one->step < one[-1].step && one->attempt == one[-1].attempt)
            offset += one[-1].step;
        reports += is_new;
        step = fmax(step, isnan(one->step) ? reports : offset + one->step);
        if (!is_new)
            continue;
        latest = one->score;
        best = fmin(best, maximizes ? -latest : latest);
        add_point(scores, step, best);
    }
    scores->reached = step;
    if (offset > 0 && scores->last_step < step) /* it was only an epoch's */
        scores->last_step = 0;
}

static double best_at(const struct scores *scores, double step)
{
    double best = NAN;
    for (size_t i = 0; i < scores->count && scores->points[i].step <= step; i++)
        best = scores->points[i].best;
    return scores->reached >= step ? best : NAN;
}

static int compare_numbers(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static bool trails_at(const struct scores *all, size_t count, size_t which, size_t point)
{
    AUTO(pool_free) struct pool pool = {0};
    double *others = POOL_NEW(&pool, double, count), step = all[which].points[point].step;
    size_t known = 0;
    for (size_t i = 0; i < count; i++)
        if (i != which && !isnan(others[known] = best_at(&all[i], step)))
            known++;
    if (known < LEAST_OTHERS)
        return false;
    qsort(others, known, sizeof *others, compare_numbers);
    double median = (others[(known - 1) / 2] + others[known / 2]) / 2;
    return all[which].points[all[which].count - 1].best > median;
}

bool scores_trail(const struct scores *all, size_t count, size_t which)
{
    const struct scores *own = &all[which];
    double horizon = own->last_step;
    for (size_t i = 0; i < count && !(own->last_step > 0); i++)
        horizon = fmax(horizon, all[i].last_step);
    if (horizon > 0 && own->reached > LATEST_SHARE * horizon)
        return false;
    /* The others may not have come as far as its latest score. With no horizon, the first score is
     * too early, and the latest may be the last. */
    for (size_t back = !(horizon > 0); back < 3 && back + !(horizon > 0) < own->count; back++) {
        size_t point = own->count - 1 - back;
        if (own->points[point].step >= EARLIEST_SHARE * horizon &&
            trails_at(all, count, which, point))
            return true;
    }
    return false;
}
