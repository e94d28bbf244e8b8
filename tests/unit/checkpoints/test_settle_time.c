#include "agent/checkpoint/settle_time.h"
#include "tests/unit/unit.h"

enum {
    SETTLE_MS = 5000,
    OFTEN = 1,
    SELDOM = 2
};

static int64_t save_every(struct settle_time *settle, int64_t now, int64_t pause_ms, int times)
{
    while (times--) {
        settle_time_note_change(settle, now += pause_ms);
        settle_time_note_file(settle, OFTEN, true);
    }
    return now;
}

TEST(saves_that_are_far_apart_settle_in_full)
{
    struct settle_time settle = {.settle_ms = SETTLE_MS};
    save_every(&settle, 0, 6000, 10);
    assert_int_equal(settle_time_quiet_ms(&settle), SETTLE_MS);
}

TEST(one_long_pause_does_not_starve_a_frequent_saver)
{
    struct settle_time settle = {.settle_ms = SETTLE_MS};
    int64_t now = save_every(&settle, save_every(&settle, 0, 1000, 12), 4000, 1);
    assert_int_equal(settle_time_quiet_ms(&settle), 2000);
    save_every(&settle, now, 1000, 12);
    assert_int_equal(settle_time_quiet_ms(&settle), 500);
}

TEST(a_seldom_written_file_settles_in_full_among_frequent_ones)
{
    struct settle_time settle = {.settle_ms = SETTLE_MS};
    int64_t now = save_every(&settle, 0, 1000, 12);
    settle_time_note_file(&settle, SELDOM, true);
    save_every(&settle, now, 1000, 2);
    assert_int_equal(settle_time_quiet_ms(&settle), SETTLE_MS - 2000);
}

TEST(a_file_that_only_grows_is_one_save)
{
    struct settle_time settle = {.settle_ms = SETTLE_MS};
    for (int64_t now = 100; now < 60000; now += 100) {
        settle_time_note_change(&settle, now);
        settle_time_note_file(&settle, OFTEN, false);
    }
    assert_int_equal(settle_time_quiet_ms(&settle), SETTLE_MS);
}

RUN_TESTS(CASE(saves_that_are_far_apart_settle_in_full),
          CASE(one_long_pause_does_not_starve_a_frequent_saver),
          CASE(a_seldom_written_file_settles_in_full_among_frequent_ones),
          CASE(a_file_that_only_grows_is_one_save))
