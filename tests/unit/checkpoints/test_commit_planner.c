/* When the lead lets the members leave. */
#include "agent/checkpoint/commit_planner.h"

#include "tests/unit/unit.h"

static void hear_done(struct commit_planner *planner, uint32_t position, uint32_t attempt,
                      int64_t now)
{
    Dt__CheckpointReport report = DT__CHECKPOINT_REPORT__INIT;
    report.position = position;
    report.attempt = attempt;
    report.is_done = true;
    planner_hear(planner, &report, now);
}

static bool may_leave(const struct commit_planner *planner, size_t position, int64_t now)
{
    return planner_order(planner, position, &pool, now)->may_leave;
}

static struct commit_planner *meet(int64_t now)
{
    static const Dt__CheckpointSettings settings = DT__CHECKPOINT_SETTINGS__INIT;
    static Dt__Epoch epoch = DT__EPOCH__INIT;
    static const Dt__JobSpec spec = {.id = "job", .epoch = &epoch};
    struct commit_planner *planner =
        planner_new(2, &spec, &settings, (struct file_layout){true, "", {0}});
    hear_done(planner, 0, 0, now);
    hear_done(planner, 1, 0, now);
    return planner;
}

TEST(a_report_from_before_the_attempt_lets_nobody_leave)
{
    for (uint32_t quick = 0; quick < 2; quick++) {
        struct commit_planner *planner = meet(1000);
        planner_begin(planner, 1, NULL, 1000);
        hear_done(planner, quick, 1, 1070);
        assert_false(may_leave(planner, quick, 1070));
        hear_done(planner, 1 - quick, 1, 1100);
        assert_true(may_leave(planner, quick, 1100));
        planner_free(planner);
    }
}

TEST(a_member_that_never_begins_holds_nobody_for_long)
{
    struct commit_planner *planner = meet(1000);
    planner_begin(planner, 1, NULL, 1000);
    hear_done(planner, 0, 1, 5000);
    hear_done(planner, 1, 0, 5000);
    assert_true(may_leave(planner, 0, 5000));
    planner_free(planner);
}

TEST(a_member_that_ends_before_the_lead_begins_stays)
{
    struct commit_planner *planner = meet(1000);
    hear_done(planner, 1, 1, 1070);
    assert_false(may_leave(planner, 1, 1070));
    planner_free(planner);
}

RUN_TESTS(CASE(a_report_from_before_the_attempt_lets_nobody_leave),
          CASE(a_member_that_never_begins_holds_nobody_for_long),
          CASE(a_member_that_ends_before_the_lead_begins_stays))
