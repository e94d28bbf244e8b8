/* When to stop renting, because machine after machine is of no use. */
#include "coordinator/supervise/internal.h"

#include "coordinator/supervise/trials.h"

#define SETBACK_PAUSE_MS MINUTES(5)

enum {
    SPARE_SETBACKS = 4,
    MOST_OWN_FAULTS = 2 /* one refusal may be of that host's address alone */
};

/* A job that has enough nodes goes on, and only tries less often for more. */
static void give_up_renting(struct supervisor *supervisor, const char *reason)
{
    struct world *world = &supervisor->world;
    if (supervisor->plan.is_short)
        supervisor->fatal = reason;
    for (size_t i = 0; i < world->slot_count; i++)
        world->slots[i].retry_at = clock_after(SETBACK_PAUSE_MS);
}

void supervisor_note_setback(struct supervisor *supervisor, const char *why)
{
    if ((size_t)++supervisor->setbacks > supervisor->world.slot_count + SPARE_SETBACKS)
        give_up_renting(supervisor, pool_printf(&supervisor->pool,
                                                "%d machines in a row were of no use; the last: %s",
                                                supervisor->setbacks, why));
}

void supervisor_note_own_fault(struct supervisor *supervisor, const char *why)
{
    if (++supervisor->own_faults >= MOST_OWN_FAULTS)
        give_up_renting(supervisor,
                        pool_printf(&supervisor->pool,
                                    "this has failed on two machines, and would on the next: %s",
                                    why));
}

/* A script may wedge every host that it runs on. */
void supervisor_note_breakdown(struct supervisor *supervisor, const char *why)
{
    const struct world *world = &supervisor->world;
    /* A sweep's progress is in its trials. */
    int64_t trained_ms = supervisor->trials
                             ? (int64_t)dealer_count(&supervisor->trials->dealer, NULL, CARD_HOME)
                             : world_safe_version(world, NULL)->trained_ms;
    supervisor->breakdowns =
        trained_ms > supervisor->broke_down_at ? 1 : supervisor->breakdowns + 1;
    supervisor->broke_down_at = trained_ms;
    if (supervisor->breakdowns > 2 * world->slot_count + SPARE_SETBACKS)
        supervisor->fatal = pool_printf(
            &supervisor->pool, "%zu machines have broken down with no new checkpoint; the last: %s",
            supervisor->breakdowns, why);
}
