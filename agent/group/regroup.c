#include "agent/group/regroup.h"

#include "common/clock.h"

#define HAND_OVER_MS SECONDS(60) /* beyond the grace, for the last save to be kept */

struct tally {
    size_t members, kept, chosen;
    bool any_is_quiet;   /* but not lost yet */
    bool any_is_leaving; /* and still there */
};

static struct tally choose(const struct regrouping *group, struct candidate *candidates,
                           size_t count)
{
    struct tally tally = {0};
    for (struct candidate *node = candidates; node < candidates + count; node++) {
        bool is_present = node->silent_ms < PRESENT_MS;
        if (!node->is_member) {
            node->is_chosen = is_present && node->is_ready && tally.chosen < group->most;
            tally.chosen += node->is_chosen;
            continue;
        }
        bool is_lost = group->is_gathering && node->silent_ms >= group->node_timeout_ms;
        node->is_chosen = !is_lost && !node->is_leaving;
        tally.members++;
        tally.kept += node->is_chosen;
        tally.chosen += node->is_chosen;
        tally.any_is_quiet |= node->is_chosen && !is_present;
        tally.any_is_leaving |= node->is_leaving && is_present;
    }
    return tally;
}

/* Whether a wait that began at `*since` has gone on for as long as a save may take. */
static bool has_waited(const struct regrouping *group, int64_t *since, bool waits, int64_t now)
{
    *since = !waits ? 0 : *since ? *since : now;
    return waits && now - *since >= group->grace_ms + HAND_OVER_MS;
}

struct regroup_plan regroup_step(struct regrouping *group, struct candidate *candidates,
                                 size_t count, int64_t now)
{
    struct tally tally = choose(group, candidates, count);
    bool is_broken = tally.kept < tally.members;
    bool could = candidates[0].is_chosen && tally.chosen >= group->least && !tally.any_is_quiet;
    /* A member that has been warned still has its last save to hand over. */
    bool has_handed_over = has_waited(group, &group->leaving_since, tally.any_is_leaving, now) ||
                           !tally.any_is_leaving || (group->is_at_rest && group->holds_newest);
    bool is_time = group->holding_since || group->is_gathering ||
                   growth_is_due(group->saves, tally.kept, tally.chosen - tally.kept);
    bool grows = could && !is_broken && tally.chosen > tally.kept && !group->is_ending && is_time;
    bool has_saved = has_waited(group, &group->holding_since, grows, now) || group->is_at_rest;
    struct regroup_plan plan = {.hold = grows ? "more nodes are joining" : NULL,
                                .regroups = is_broken
                                                ? could && group->is_gathering && has_handed_over
                                                : grows && has_saved};
    if (plan.regroups)
        group->leaving_since = group->holding_since = 0;
    return plan;
}
