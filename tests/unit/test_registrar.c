/* When the lead lets the members leave. */
#include "agent/checkpoint/registrar.h"

#include "tests/unit/unit.h"

static void hear_done(struct registrar *registrar, uint32_t position, uint32_t attempt, int64_t now)
{
    Dt__CheckpointReport report = DT__CHECKPOINT_REPORT__INIT;
    report.position = position;
    report.attempt = attempt;
    report.is_done = true;
    registrar_hear(registrar, &report, now);
}

static bool may_leave(const struct registrar *registrar, size_t position, int64_t now)
{
    return registrar_order(registrar, position, &pool, now)->may_leave;
}

static struct registrar *meet(int64_t now)
{
    static const Dt__CheckpointSettings settings = DT__CHECKPOINT_SETTINGS__INIT;
    static Dt__Epoch epoch = DT__EPOCH__INIT;
    static const Dt__JobSpec spec = {.id = "job", .epoch = &epoch};
    struct registrar *registrar =
        registrar_new(2, &spec, &settings, (struct file_layout){true, "", {0}});
    hear_done(registrar, 0, 0, now);
    hear_done(registrar, 1, 0, now);
    return registrar;
}

TEST(a_report_from_before_the_attempt_lets_nobody_leave)
{
    for (uint32_t quick = 0; quick < 2; quick++) {
        struct registrar *registrar = meet(1000);
        registrar_begin(registrar, 1, NULL, 1000);
        hear_done(registrar, quick, 1, 1070);
        assert_false(may_leave(registrar, quick, 1070));
        hear_done(registrar, 1 - quick, 1, 1100);
        assert_true(may_leave(registrar, quick, 1100));
        registrar_free(registrar);
    }
}

TEST(a_member_that_never_begins_holds_nobody_for_long)
{
    struct registrar *registrar = meet(1000);
    registrar_begin(registrar, 1, NULL, 1000);
    hear_done(registrar, 0, 1, 5000);
    hear_done(registrar, 1, 0, 5000);
    assert_true(may_leave(registrar, 0, 5000));
    registrar_free(registrar);
}

TEST(a_member_that_ends_before_the_lead_begins_stays)
{
    struct registrar *registrar = meet(1000);
    hear_done(registrar, 1, 1, 1070);
    assert_false(may_leave(registrar, 1, 1070));
    registrar_free(registrar);
}

RUN_TESTS(CASE(a_report_from_before_the_attempt_lets_nobody_leave),
          CASE(a_member_that_never_begins_holds_nobody_for_long),
          CASE(a_member_that_ends_before_the_lead_begins_stays))
