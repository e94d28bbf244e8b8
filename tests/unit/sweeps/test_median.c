#include "tests/unit/unit.h"

#include <math.h>

#include "coordinator/sweep/median.h"

enum {
    LAST_STEP = 100
};

/* Its score falls towards `floor`, and is printed at every tenth step. */
static struct scores trained(double floor, int steps, bool maximizes)
{
    AUTO(history_free) struct history curves = {0};
    struct scores scores = {.last_step = LAST_STEP};
    for (int step = 10; step <= steps; step += 10) {
        double score = floor + 1.0 / step;
        history_add(&curves, (struct sample){step * 60000L, 1, step, 1, NAN, NAN,
                                             maximizes ? -score : score, 0});
    }
    scores_read(&scores, &curves, maximizes);
    return scores;
}

static bool trails(double floor, int steps, size_t others, bool maximizes)
{
    struct scores all[] = {trained(floor, steps, maximizes), trained(1, LAST_STEP, maximizes),
                           trained(2, LAST_STEP, maximizes), trained(3, LAST_STEP, maximizes)};
    return scores_trail(all, 1 + others, 0);
}

TEST(only_a_trial_that_is_worse_than_the_median_at_the_same_step_trails)
{
    for (int maximizes = 0; maximizes <= 1; maximizes++) {
        assert_true(trails(2.01, 30, 3, maximizes));
        assert_false(trails(2, 30, 3, maximizes));
        assert_false(trails(0, 30, 3, maximizes));
    }
}

TEST(none_is_judged_too_early_too_late_or_by_too_few)
{
    assert_false(trails(9, 10, 3, false));
    assert_false(trails(9, 90, 3, false));
    assert_false(trails(9, 30, 2, false));
}

RUN_TESTS(CASE(only_a_trial_that_is_worse_than_the_median_at_the_same_step_trails),
          CASE(none_is_judged_too_early_too_late_or_by_too_few))
