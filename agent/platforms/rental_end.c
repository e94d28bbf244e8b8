#include "agent/platforms/rental_end.h"

#include "common/clock.h"
#include "common/env.h"
#include "common/units.h"

#define NOTICE_SECONDS 1800

bool rental_end_is_near(void)
{
    int64_t ends_at, now = clock_wall_ms() / 1000;
    return parse_count(env_own_or("DTRAIN_RENTAL_END", ""), &ends_at) && now < ends_at &&
           now >= ends_at - NOTICE_SECONDS;
}
