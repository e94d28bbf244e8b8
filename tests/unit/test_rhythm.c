#include "agent/checkpoint/rhythm.h"
#include "tests/unit/unit.h"

enum {
    SETTLE_MS = 5000,
    OFTEN = 1,
    SELDOM = 2
};

static int64_t save_every(struct rhythm *rhythm, int64_t now, int64_t pause_ms, int times)
{
    while (times--) {
        rhythm_note_change(rhythm, now += pause_ms);
        rhythm_note_file(rhythm, OFTEN, true);
    }
    return now;
}

TEST(saves_that_are_far_apart_settle_in_full)
{
    struct rhythm rhythm = {.settle_ms = SETTLE_MS};
    save_every(&rhythm, 0, 6000, 10);
    assert_int_equal(rhythm_quiet_ms(&rhythm), SETTLE_MS);
}

TEST(one_long_pause_does_not_starve_a_frequent_saver)
{
    struct rhythm rhythm = {.settle_ms = SETTLE_MS};
    int64_t now = save_every(&rhythm, save_every(&rhythm, 0, 1000, 12), 4000, 1);
    assert_int_equal(rhythm_quiet_ms(&rhythm), 2000);
    save_every(&rhythm, now, 1000, 12);
    assert_int_equal(rhythm_quiet_ms(&rhythm), 500);
}

TEST(a_seldom_written_file_settles_in_full_among_frequent_ones)
{
    struct rhythm rhythm = {.settle_ms = SETTLE_MS};
    int64_t now = save_every(&rhythm, 0, 1000, 12);
    rhythm_note_file(&rhythm, SELDOM, true);
    save_every(&rhythm, now, 1000, 2);
    assert_int_equal(rhythm_quiet_ms(&rhythm), SETTLE_MS - 2000);
}

TEST(a_file_that_only_grows_is_one_save)
{
    struct rhythm rhythm = {.settle_ms = SETTLE_MS};
    for (int64_t now = 100; now < 60000; now += 100) {
        rhythm_note_change(&rhythm, now);
        rhythm_note_file(&rhythm, OFTEN, false);
    }
    assert_int_equal(rhythm_quiet_ms(&rhythm), SETTLE_MS);
}

RUN_TESTS(CASE(saves_that_are_far_apart_settle_in_full),
          CASE(one_long_pause_does_not_starve_a_frequent_saver),
          CASE(a_seldom_written_file_settles_in_full_among_frequent_ones),
          CASE(a_file_that_only_grows_is_one_save))
