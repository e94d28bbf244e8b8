#include "tests/unit/unit.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "agent/limits/spend_limit.h"
#include "common/clock.h"
#include "lib/billing/ledger.h"

#define YEAR_S (365L * 24 * 3600)

static time_t set_ahead_s, slept_s;

/* In place of the C library's. */
int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
    tp->tv_sec += clock_id == CLOCK_REALTIME ? set_ahead_s : 0;
    tp->tv_sec += clock_id == CLOCK_MONOTONIC ? 0 : slept_s;
    return result;
}

static enum remedy tick(struct spend_limit *spend_limit, const Dt__Policy *policy)
{
    const char *why;
    return spend_limit_tick(spend_limit, &(struct job_condition){.policy = policy},
                            &(Dt__Traffic)DT__TRAFFIC__INIT, &why);
}

TEST(a_restarted_agent_takes_no_jump_for_time_spent)
{
    /* A spend limit is never freed. */
    static struct spend_limit *volatile spend_limits[3];
    Dt__Policy policy = DT__POLICY__INIT;
    policy.time_limit_ms = MINUTES(60);
    assert_int_equal(tick(spend_limits[0] = spend_limit_new(scratch), &policy), CARRY_ON);
    set_ahead_s += YEAR_S;
    assert_int_equal(tick(spend_limits[0], &policy), CARRY_ON);
    assert_int_equal(tick(spend_limits[1] = spend_limit_new(scratch), &policy), CARRY_ON);
    slept_s += 7200;
    assert_int_equal(tick(spend_limits[2] = spend_limit_new(scratch), &policy), STOP_JOB);
}

TEST(a_ledger_grows_older_by_sleep_and_not_by_a_jump)
{
    struct ledger ledger;
    ledger_begin(&ledger, "run");
    ledger_note(&ledger, DT__EVENT_KIND__EVENT_STARTED, "started");
    set_ahead_s += YEAR_S;
    slept_s += 7200;
    assert_in_range(ledger_age_ms(&ledger), MINUTES(120), MINUTES(180));
    assert_in_range(ledger_extract(&ledger, 0, &pool)->events[0]->time_ms, MINUTES(120),
                    MINUTES(180));
    ledger_close(&ledger);
}

RUN_TESTS(CASE(a_restarted_agent_takes_no_jump_for_time_spent),
          CASE(a_ledger_grows_older_by_sleep_and_not_by_a_jump))
