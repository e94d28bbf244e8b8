#include "tests/unit/unit.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "agent/guard/guard.h"
#include "common/clock.h"
#include "proto/book.h"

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

static enum remedy tick(struct guard *guard, const Dt__Policy *policy)
{
    const char *why;
    return guard_tick(guard, &(struct job_condition){.policy = policy},
                      &(Dt__Traffic)DT__TRAFFIC__INIT, &why);
}

TEST(a_restarted_agent_takes_no_jump_for_time_spent)
{
    /* A guard is never freed. */
    static struct guard *volatile guards[3];
    Dt__Policy policy = DT__POLICY__INIT;
    policy.time_limit_ms = MINUTES(60);
    assert_int_equal(tick(guards[0] = guard_new(scratch), &policy), CARRY_ON);
    set_ahead_s += YEAR_S;
    assert_int_equal(tick(guards[0], &policy), CARRY_ON);
    assert_int_equal(tick(guards[1] = guard_new(scratch), &policy), CARRY_ON);
    slept_s += 7200;
    assert_int_equal(tick(guards[2] = guard_new(scratch), &policy), STOP_JOB);
}

TEST(a_book_grows_older_by_sleep_and_not_by_a_jump)
{
    struct book book;
    book_begin(&book, "run");
    book_note(&book, DT__EVENT_KIND__EVENT_STARTED, "started");
    set_ahead_s += YEAR_S;
    slept_s += 7200;
    assert_in_range(book_age_ms(&book), MINUTES(120), MINUTES(180));
    assert_in_range(book_extract(&book, 0, &pool)->events[0]->time_ms, MINUTES(120), MINUTES(180));
    book_close(&book);
}

RUN_TESTS(CASE(a_restarted_agent_takes_no_jump_for_time_spent),
          CASE(a_book_grows_older_by_sleep_and_not_by_a_jump))
