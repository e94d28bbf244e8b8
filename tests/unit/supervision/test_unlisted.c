#include "tests/unit/unit.h"

#include "common/clock.h"
#include "coordinator/cluster/unlisted.h"

static int refusals;
static enum dt_code refusal;

static int destroy(struct provider *provider, const struct machine *machine, struct dt_err *why)
{
    (void)provider, (void)machine;
    return refusals-- > 0 ? dt_fail(why, refusal, NULL, "not now") : 0;
}

static int destroy_after(int64_t age_ms, int times, enum dt_code code)
{
    static const struct provider_ops ops = {"slow", .lag_ms = MINUTES(5), .destroy = destroy};
    refusals = times;
    refusal = code;
    return unlisted_destroy(&(struct provider){.ops = &ops}, &(struct machine){.id = "m-1"},
                            clock_ms() - age_ms, &err);
}

TEST(an_unknown_machine_is_asked_for_until_it_is_destroyed)
{
    assert_int_equal(destroy_after(MINUTES(1), 2, DT_EUNAVAILABLE), 0);
    assert_int_equal(refusals, -1);
}

TEST(one_that_stays_unknown_or_is_refused_may_be_billing)
{
    assert_int_equal(destroy_after(MINUTES(5), 1, DT_EUNAVAILABLE), -1);
    assert_contains(err.msg, "m-1 MAY STILL BE BILLING");
    assert_int_equal(destroy_after(0, 1, DT_EDENIED), -1);
    assert_contains(err.msg, "m-1 MAY STILL BE BILLING");
}

RUN_TESTS(CASE(an_unknown_machine_is_asked_for_until_it_is_destroyed),
          CASE(one_that_stays_unknown_or_is_refused_may_be_billing))
