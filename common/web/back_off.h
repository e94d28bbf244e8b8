/* Whether to try a failed request again, and after how long. Both HTTP clients ask here. */
#pragma once

#include "common/err.h"

struct setback {
    int failures; /* in a row */
    bool is_repeatable;
    bool is_throttled; /* it had no effect, so even one that is not repeatable may be sent again */
    int64_t asked_pause_ms;
};

/* Returns false to give up. */
bool back_off_plan(struct setback setback, const struct dt_err *why, int64_t *pause_ms);
