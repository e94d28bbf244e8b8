#include "tests/unit/unit.h"

#include "agent/group/regroup.h"
#include "common/clock.h"

#define NOW MINUTES(10)
#define TIMEOUT_MS SECONDS(30)
#define HEARD ((struct candidate){.is_member = true})
#define LOST ((struct candidate){.is_member = true, .silent_ms = TIMEOUT_MS})
#define SPARE ((struct candidate){.is_ready = true})
#define STEP(group, nodes, now) regroup_step(&(group), nodes, COUNT_OF(nodes), now)

static struct regrouping training(size_t least, size_t most)
{
    return (struct regrouping){least, most, TIMEOUT_MS, .grace_ms = SECONDS(30)};
}

static struct regrouping gathering(size_t least, size_t most)
{
    struct regrouping group = training(least, most);
    group.is_gathering = group.is_at_rest = group.holds_newest = true;
    return group;
}

TEST(one_spare_takes_one_lost_members_place)
{
    struct regrouping group = gathering(2, 2);
    struct candidate nodes[] = {HEARD, LOST, SPARE, SPARE};
    assert_true(STEP(group, nodes, NOW).regroups);
    assert_true(nodes[0].is_chosen && nodes[2].is_chosen);
    assert_false(nodes[1].is_chosen || nodes[3].is_chosen);
}

TEST(it_never_goes_below_the_least)
{
    struct regrouping two = gathering(2, 3), one = gathering(1, 3);
    struct candidate nodes[] = {HEARD, LOST, LOST, {.is_ready = true, .silent_ms = PRESENT_MS}};
    assert_false(STEP(two, nodes, NOW).regroups);
    assert_true(STEP(one, nodes, NOW).regroups);
}

TEST(members_that_fall_silent_together_cost_one_restart)
{
    struct regrouping group = gathering(1, 3);
    struct candidate nodes[] = {HEARD, LOST, {.is_member = true, .silent_ms = TIMEOUT_MS - 1}};
    assert_false(STEP(group, nodes, NOW).regroups);
    nodes[2] = LOST;
    assert_true(STEP(group, nodes, NOW).regroups);
}

TEST(a_lead_that_is_leaving_names_no_heir)
{
    struct regrouping group = gathering(1, 2);
    struct candidate nodes[] = {{.is_member = true, .is_leaving = true}, HEARD, SPARE};
    assert_false(STEP(group, nodes, NOW).regroups);
}

TEST(a_warned_member_hands_over_its_save_first_but_not_for_ever)
{
    struct regrouping group = gathering(1, 2);
    struct candidate nodes[] = {HEARD, {.is_member = true, .is_leaving = true}};
    group.holds_newest = false;
    assert_false(STEP(group, nodes, NOW).regroups);
    assert_true(STEP(group, nodes, NOW + MINUTES(2)).regroups);
}

TEST(it_grows_just_after_a_save_and_once_the_workers_have_stopped)
{
    struct regrouping group = training(1, 8);
    struct candidate nodes[] = {HEARD, HEARD, HEARD, SPARE};
    group.saves = (struct save_rhythm){MINUTES(4), MINUTES(5)};
    assert_null(STEP(group, nodes, NOW).hold);
    group.saves.unsaved_ms = SECONDS(1);
    struct regroup_plan plan = STEP(group, nodes, NOW);
    assert_true(plan.hold && !plan.regroups);
    group.is_at_rest = true;
    assert_true(STEP(group, nodes, NOW + 1).regroups);
}

TEST(a_job_that_is_ending_does_not_grow)
{
    struct regrouping group = training(1, 2);
    struct candidate nodes[] = {HEARD, SPARE};
    group.is_ending = true;
    assert_null(STEP(group, nodes, NOW).hold);
}

TEST(growth_waits_only_while_that_wastes_less)
{
    struct save_rhythm early = {MINUTES(1), MINUTES(5)}, overdue = {MINUTES(8), MINUTES(5)};
    assert_false(growth_is_due(early, 7, 1));
    assert_true(growth_is_due(early, 2, 6));
    assert_true(growth_is_due(overdue, 7, 1));
    assert_true(growth_is_due((struct save_rhythm){MINUTES(1), 0}, 7, 1));
}

RUN_TESTS(CASE(one_spare_takes_one_lost_members_place), CASE(it_never_goes_below_the_least),
          CASE(members_that_fall_silent_together_cost_one_restart),
          CASE(a_lead_that_is_leaving_names_no_heir),
          CASE(a_warned_member_hands_over_its_save_first_but_not_for_ever),
          CASE(it_grows_just_after_a_save_and_once_the_workers_have_stopped),
          CASE(a_job_that_is_ending_does_not_grow), CASE(growth_waits_only_while_that_wastes_less))
