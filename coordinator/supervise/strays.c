/* Following up machines that were rented and are not listed: they may be late, or have ended. */
#include "coordinator/supervise/internal.h"

#include "coordinator/cluster/unlisted.h"
#include "coordinator/ui/say.h"

/* Its slot is left empty until then. */
static void await_until(struct supervisor *supervisor, const struct stray *stray, int64_t deadline)
{
    struct world *world = &supervisor->world;
    for (size_t i = 0; i < world->slot_count && !stray->is_given_up; i++)
        if (world->slots[i].slot == stray->machine.index)
            world->slots[i].awaited_until = deadline;
}

void strays_add(struct supervisor *supervisor, const struct machine *machine)
{
    struct pool *pool = &supervisor->pool;
    struct stray stray = {.asked_at = clock_ms()};
    stray.machine.id = pool_string(pool, machine->id);
    stray.machine.provider = machine->provider;
    stray.machine.index = machine->index;
    stray.machine.terms.id = pool_string(pool, machine->terms.id);
    stray.machine.terms.region = pool_string(pool, machine->terms.region);
    POOL_APPEND(pool, supervisor->strays, supervisor->stray_count, stray);
    await_until(supervisor, &stray, stray.asked_at + unlisted_lag_ms(machine->provider));
}

static void note_ending(struct supervisor *supervisor, const struct stray *stray, enum fate fate,
                        const struct dt_err *why)
{
    HOLD(&supervisor->lock);
    await_until(supervisor, stray, 0);
    const char *words =
        pool_printf(&supervisor->pool, "%s%s%s", why->msg, *why->hint ? "; try " : "", why->hint);
    if (fate == FATE_REFUSED && !supervisor->members.count) {
        supervisor->fatal = words;
        return;
    }
    supervisor_tell(supervisor, DT__EVENT_KIND__EVENT_NOTE, "node %u: %s", stray->machine.index,
                    words);
    if (fate == FATE_REFUSED)
        supervisor_note_setback(supervisor, words);
    else
        failed_starts_add(supervisor, stray->machine.terms.id, fate == FATE_SOLD_OUT, words);
}

/* Returns whether it is still to be followed. */
static bool follow(struct supervisor *supervisor, struct provider *provider, struct stray *stray)
{
    struct dt_err err;
    enum fate fate = provider->ops->trace(provider, &stray->machine, &err);
    if (fate >= FATE_ENDED) {
        note_ending(supervisor, stray, fate, &err);
        return false;
    }
    if (clock_left(stray->asked_at + unlisted_lag_ms(provider->ops)))
        return true;
    if (stray->is_given_up)
        return provider->ops->destroy(provider, &stray->machine, &err) < 0;
    stray->is_given_up = true;
    bool is_left = unlisted_destroy(provider, &stray->machine, stray->asked_at, &err) < 0;
    if (is_left)
        say_warning("%s; dtrain will keep trying", err.msg);
    HOLD(&supervisor->lock);
    supervisor_note_setback(supervisor, "it never appeared in the list");
    return is_left;
}

void strays_trace(struct supervisor *supervisor, struct cluster *cluster)
{
    size_t kept = 0;
    for (size_t i = 0; i < supervisor->stray_count; i++) {
        struct stray *stray = &supervisor->strays[i];
        if (!cluster_find(cluster, stray->machine.id) &&
            follow(supervisor, cluster_provider(cluster, stray->machine.provider), stray))
            supervisor->strays[kept++] = *stray;
    }
    supervisor->stray_count = kept;
}

bool strays_destroy(struct supervisor *supervisor, struct cluster *cluster)
{
    bool are_gone = true;
    for (size_t i = 0; i < supervisor->stray_count; i++) {
        const struct stray *stray = &supervisor->strays[i];
        struct dt_err err;
        if (unlisted_destroy(cluster_provider(cluster, stray->machine.provider), &stray->machine,
                             stray->asked_at, &err) < 0) {
            say_error(&err);
            are_gone = false;
        }
        HOLD(&supervisor->lock);
        await_until(supervisor, stray, 0);
    }
    supervisor->stray_count = 0;
    return are_gone;
}
