#include "coordinator/machine/policy.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/text.h"

#define LEAST_UNVISITED_MS SECONDS(20) /* or it could be gone before the agent is copied */
#define UNVISITED_MS MINUTES(10)
#define FRUGAL_UNVISITED_MS MINUTES(2)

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

int64_t policy_unvisited_ms(const Dt__Policy *policy)
{
    return MIN(MAX(policy->idle_timeout_ms, LEAST_UNVISITED_MS),
               policy->budget > 0 ? FRUGAL_UNVISITED_MS : UNVISITED_MS);
}
