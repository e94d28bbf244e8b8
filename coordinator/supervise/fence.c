/* Never two leads at once.
 *
 * A lead that has lost its supervisor goes on with whatever nodes it can reach. So another lead is
 * chosen only once the old one has been stopped, has been told, or has too few nodes left to it. */
#include "coordinator/supervise/plan.h"

#include "lib/job/growth.h"

/* No provider can stop a host of the user's own, so there only a majority may go on. */
size_t fence_quorum(const struct world *world, const struct node_facts *lead)
{
    const Dt__Policy *policy = world->spec->policy;
    return lead->is_own ? MAX(policy->least_nodes, policy->n_slots / 2 + 1) : policy->least_nodes;
}

/* A lead that is started again waits for all its members. A host that its own provider cannot
 * reach is stopped as soon as it is back. */
static bool is_off(const struct world *world, const struct node_facts *node)
{
    bool is_news = world->listed_at > node->heard_at && node_is_listed(world, node);
    return is_news && node->state != MACHINE_RUNNING;
}

bool fence_old_lead_may_train(const struct world *world)
{
    const struct node_facts *lead = NULL;
    size_t left_to_it = 0;
    for (size_t i = 0; i < world->node_count; i++) {
        const struct node_facts *node = world->nodes[i];
        if (node->next_position != NOT_A_MEMBER)
            continue;
        lead = node->position == 0 ? node : lead;
        left_to_it += (node->ran || node->prepared) && !node_is_settled(node);
    }
    if (!lead || !policy_is_elastic(world->spec->policy))
        return false;
    if (node_is_answering(world, lead))
        return lead->has_roster;
    bool has_been_told = node_is_settled(lead) && lead->is_own;
    return !has_been_told && !is_off(world, lead) && left_to_it >= fence_quorum(world, lead);
}
