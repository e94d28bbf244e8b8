#include "common/web/back_off.h"

#include <sodium.h>

#include "common/clock.h"

#define FIRST_PAUSE_MS 150
#define LONGEST_PAUSE_MS SECONDS(8)

enum {
    TRIES = 7,
    TRIES_WHEN_THROTTLED = 13
};

/* With jitter, so that requests that were refused together do not come back together. */
static int64_t growing_pause_ms(int failures)
{
    if (failures < 1)
        return 0;
    int64_t longest = MIN((int64_t)FIRST_PAUSE_MS << (failures - 1), LONGEST_PAUSE_MS);
    return longest / 2 + randombytes_uniform((uint32_t)longest / 2);
}

bool back_off_plan(struct setback setback, const struct dt_err *why, int64_t *pause_ms)
{
    bool may_repeat = setback.is_throttled || (setback.is_repeatable && dt_err_is_transient(why));
    if (!may_repeat || setback.failures >= (setback.is_throttled ? TRIES_WHEN_THROTTLED : TRIES))
        return false;
    int64_t own_ms = growing_pause_ms(setback.failures);
    *pause_ms = MAX(own_ms, setback.asked_pause_ms);
    return true;
}
