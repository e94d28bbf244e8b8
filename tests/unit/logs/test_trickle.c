#include "tests/unit/unit.h"

#include "agent/worker/trickle.h"

static struct trickle trickle;
static int64_t now = 1;

static int naps_among(int reads, size_t bytes, int64_t every_ms)
{
    int naps = 0;
    for (int i = 0; i < reads; i++)
        naps += trickle_step(&trickle, bytes, every_ms, now += every_ms);
    return naps;
}

TEST(only_frequent_and_slow_output_is_left_to_gather)
{
    assert_int_equal(naps_among(100, 80, 200), 0);
    assert_int_equal(naps_among(10000, 200, 1), 0);
    assert_in_range(naps_among(100, 80, 25), 60, 100);
}

TEST(a_burst_ends_the_naps_at_once_and_for_a_second)
{
    assert_true(naps_among(100, 80, 25));
    assert_int_equal(naps_among(1, 65536, 25), 0);
    assert_int_equal(naps_among(39, 80, 25), 0);
}

RUN_TESTS(CASE(only_frequent_and_slow_output_is_left_to_gather),
          CASE(a_burst_ends_the_naps_at_once_and_for_a_second))
