#include "agent/vitals/activity.h"
#include "tests/unit/unit.h"

/* Twenty seconds in which a core was kept busy, and the GPU read the same at both ends. */
static bool shows_work(double utilization, double power_before, double power_after, double bytes)
{
    struct activity before = {
        .at = 1000, .gpu_count = 1, .gpus = {{utilization, power_before, 9000, 0}}};
    struct activity after = {.at = 21000,
                             .cpu_ms = 20000,
                             .traffic_bytes = bytes,
                             .gpu_count = 1,
                             .gpus = {{utilization, power_after, 9000, 0}}};
    return activity_shows_work(&before, &after);
}

TEST(a_gpu_that_spins_in_a_collective_is_not_working)
{
    assert_false(shows_work(100, 0.25, 0.26, 20e3));
}

TEST(power_or_traffic_shows_that_a_busy_gpu_is_working)
{
    assert_true(shows_work(100, 0.9, 0.9, 0));
    assert_true(shows_work(100, 0.25, 0.4, 0));
    assert_true(shows_work(100, 0.25, 0.25, 1e9));
}

TEST(light_steady_work_shows_in_the_gpus_memory_traffic)
{
    struct activity before = {.at = 1000, .gpu_count = 1, .gpus = {{100, 0.3, 9000, 12}}};
    struct activity after = before;
    after.at += 20000;
    assert_true(activity_shows_work(&before, &after));
}

TEST(beside_an_idle_gpu_a_busy_core_is_work)
{
    assert_true(shows_work(0, 0.05, 0.05, 0));
}

RUN_TESTS(CASE(a_gpu_that_spins_in_a_collective_is_not_working),
          CASE(power_or_traffic_shows_that_a_busy_gpu_is_working),
          CASE(light_steady_work_shows_in_the_gpus_memory_traffic),
          CASE(beside_an_idle_gpu_a_busy_core_is_work))
