/* Which machines are a run's. */
#include "coordinator/supervise/supervisor.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"

#define LONGEST_UNVISITED_MS MINUTES(10)
#define SHORTEST_UNVISITED_MS MINUTES(2)

bool machine_was_launched(const struct machine *machine)
{
    return machine->tag && strchr(machine->tag, '-');
}

bool policy_has_borrowed(const Dt__Policy *policy, const struct machine *machine)
{
    return strings_contain(&(struct strings){policy->borrowed, policy->n_borrowed}, machine->id);
}

char *policy_tag_prefix(struct pool *pool, const Dt__Policy *policy, uint32_t generation)
{
    return pool_printf(pool, "%s-%u-", policy->run_id, generation);
}

bool policy_covers(const Dt__Policy *policy, const struct machine *machine, uint32_t *generation)
{
    bool has_slot = false;
    for (size_t i = 0; i < policy->n_slots; i++)
        has_slot = has_slot || policy->slots[i] == machine->index;
    const char *rest = machine->tag ? text_after(machine->tag, policy->run_id) : NULL;
    rest = rest ? text_after(rest, "-") : NULL;
    *generation = rest ? (uint32_t)strtoul(rest, NULL, 10) : 0;
    return rest || policy_has_borrowed(policy, machine) || (!machine->tag && has_slot);
}

int64_t policy_unvisited_ms(const Dt__Policy *policy, int64_t money_lasts_ms)
{
    /* It may take two such periods to notice. */
    int64_t affordable_ms = MAX(money_lasts_ms / 2, SHORTEST_UNVISITED_MS);
    return MIN(MIN(policy->idle_timeout_ms, LONGEST_UNVISITED_MS), affordable_ms);
}
