/* When to stop renting, because machine after machine is of no use. */
#include "coordinator/supervise/internal.h"

#define SETBACK_PAUSE_MS MINUTES(5)

enum {
    SPARE_SETBACKS = 4
};

/* A job that has enough nodes goes on, and only tries less often for more. */
void supervisor_note_setback(struct supervisor *supervisor, const char *why)
{
    struct world *world = &supervisor->world;
    if ((size_t)++supervisor->setbacks <= world->berth_count + SPARE_SETBACKS)
        return;
    if (supervisor->plan.is_short)
        supervisor->fatal =
            pool_printf(&supervisor->pool, "%d machines in a row were of no use; the last: %s",
                        supervisor->setbacks, why);
    for (size_t i = 0; i < world->berth_count; i++)
        world->berths[i].retry_at = clock_after(SETBACK_PAUSE_MS);
}

/* A script may wedge every host that it runs on. */
void supervisor_note_breakdown(struct supervisor *supervisor, const char *why)
{
    const struct world *world = &supervisor->world;
    int64_t trained_ms = world_safe_version(world, NULL)->trained_ms;
    supervisor->breakdowns =
        trained_ms > supervisor->broke_down_at ? 1 : supervisor->breakdowns + 1;
    supervisor->broke_down_at = trained_ms;
    if (supervisor->breakdowns > 2 * world->berth_count + SPARE_SETBACKS)
        supervisor->fatal = pool_printf(
            &supervisor->pool, "%zu machines have broken down with no new checkpoint; the last: %s",
            supervisor->breakdowns, why);
}
