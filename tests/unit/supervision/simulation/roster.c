/* Rosters: a supervisor drawing them up, and a lead that has none choosing its own members. */
#include "tests/unit/supervision/simulation/simulation.h"

static bool is_on(const struct roster_copy *roster, size_t id)
{
    for (size_t i = 0; i < roster->count; i++)
        if (roster->ids[i] == id)
            return true;
    return false;
}

static bool could_be_drawn_on(const struct node_facts *node)
{
    return node->prepared && node->standing != HAS_NO_JOB && !node->unfit && !node->released_at &&
           (node->position != NOT_A_MEMBER || !node->lost_at);
}

/* NULL while the members are changing. */
static const struct node_facts *find_settled_lead(const struct world *world)
{
    const struct node_facts *lead = NULL;
    size_t current = 0;
    for (size_t i = 0; i < world->node_count; i++) {
        current += world->nodes[i]->position != NOT_A_MEMBER && world->nodes[i]->is_current;
        lead = world->nodes[i]->position == 0 ? world->nodes[i] : lead;
    }
    bool is_sound = lead && could_be_drawn_on(lead) && !lead->lost_at;
    return is_sound && current == world->member_count && !world->is_forming ? lead : NULL;
}

void roster_model_draw_up(struct simulation *sim, struct laptop *laptop)
{
    const struct world *world = &laptop->world;
    const struct node_facts *lead = find_settled_lead(world);
    struct roster_copy *roster = &laptop->roster;
    roster->count = 0;
    if (!lead || !policy_is_elastic(&sim->policy) || !laptop->plan.leads)
        return;
    roster->key = laptop->group.epoch;
    roster->least = fence_quorum(world, lead);
    roster->ids[roster->count++] = (size_t)(lead - laptop->nodes);
    for (size_t i = 0; i < world->node_count && roster->count < COUNT_OF(roster->ids); i++) {
        struct box *box = &sim->boxes[world->nodes[i] - laptop->nodes];
        if (world->nodes[i] == lead || !could_be_drawn_on(world->nodes[i]))
            continue;
        box->is_marked_used |= laptop_reaches_provider_of(sim, laptop, box);
        if (box->is_marked_used)
            roster->ids[roster->count++] = box->id;
    }
}

void roster_model_deliver(const struct laptop *laptop, const struct node_facts *node,
                          struct box *box)
{
    const struct roster_copy *roster = &laptop->roster;
    bool is_deposed = node->position == 0 && (node->lost_at || node->unfit);
    if (is_deposed || (roster->count && !is_on(roster, box->id))) {
        box->roster.count = 0;
    } else if (roster->count && roster->key >= box->group.epoch) {
        box->roster = *roster;
        box->was_away = false;
    }
}

static bool answers_roll_call(const struct simulation *sim, const struct box *lead,
                              const struct box *other)
{
    return other->roster.count && other->roster.key == lead->roster.key &&
           boxes_are_linked(sim, lead, other);
}

/* Those that answer take up the lead's lineup, if they are in it. */
static void call_roll(struct simulation *sim, struct box *lead)
{
    for (size_t i = 1; i < lead->roster.count; i++) {
        struct box *other = &sim->boxes[lead->roster.ids[i]];
        if (!answers_roll_call(sim, lead, other))
            continue;
        other->answered_at = sim->now;
        other->active_at = MAX(other->active_at, lead->active_at);
        other->is_over |= lead->is_over;
        if (membership_position(&lead->group, other->id) != NOT_A_MEMBER)
            agent_join(sim, other, &lead->group);
    }
}

/* Returns how many there are. The members come first. */
static size_t list_candidates(const struct simulation *sim, const struct box *lead,
                              struct candidate *candidates, size_t *ids)
{
    size_t count = 0;
    for (; count < lead->group.count; count++) {
        const struct box *member = &sim->boxes[ids[count] = lead->group.ids[count]];
        candidates[count] =
            (struct candidate){true, .silent_ms = sim->now - member->heard_by_lead_at};
    }
    for (size_t i = 0; i < lead->roster.count; i++) {
        const struct box *other = &sim->boxes[lead->roster.ids[i]];
        if (membership_position(&lead->group, other->id) != NOT_A_MEMBER)
            continue;
        ids[count] = other->id;
        candidates[count++] =
            (struct candidate){false, !other->is_over, .silent_ms = sim->now - other->answered_at};
    }
    return count;
}

void roster_model_lead(struct simulation *sim, struct box *lead)
{
    if (!lead->roster.count || lead->roster.ids[0] != lead->id)
        return;
    call_roll(sim, lead);
    if (lead->was_away || lead->is_over || sim->now < lead->lease_until)
        return;
    struct candidate candidates[MOST_SLOTS + ROSTER_SIZE];
    size_t ids[MOST_SLOTS + ROSTER_SIZE], count = list_candidates(sim, lead, candidates, ids);
    struct regrouping *group = &lead->regrouping;
    group->least = lead->roster.least;
    group->most = sim->policy.most_nodes;
    group->node_timeout_ms = sim->spec.node_timeout_ms;
    group->grace_ms = sim->spec.grace_ms;
    group->is_gathering = group->is_at_rest = !lead->is_training;
    group->holds_newest = true;
    group->saves = lead_save_rhythm(sim, lead);
    struct regroup_plan plan = regroup_step(group, candidates, count, sim->now);
    if (plan.hold)
        lead->held_until = sim->now + 2 * (int64_t)STEP_MS;
    if (!plan.regroups)
        return;
    struct membership lineup = {.epoch = lead->group.epoch};
    for (size_t i = 0; i < count; i++) {
        if (!candidates[i].is_chosen)
            continue;
        lineup.ids[lineup.count++] = ids[i];
        lineup.epoch = MAX(lineup.epoch, sim->boxes[ids[i]].group.epoch);
    }
    lineup.epoch = epoch_after(sim, lineup.epoch);
    note(sim, "machine %zu regroups with %zu", lead->id, lineup.count);
    sim->regroupings++;
    agent_join(sim, lead, &lineup);
    call_roll(sim, lead);
}
