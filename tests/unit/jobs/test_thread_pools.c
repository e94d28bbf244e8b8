#include "tests/unit/unit.h"

#include <math.h>

#include "agent/worker/thread_pools.h"
#include "common/env.h"

static void put(const char *folder, const char *name, const char *text)
{
    folder = path_join(&pool, scratch, folder);
    assert_int_equal(folder_make(folder, 0700, &err), 0);
    assert_int_equal(file_replace(path_join(&pool, folder, name), text, strlen(text), 0600,
                                  SURVIVES_CRASH, &err),
                     0);
}

TEST(the_tightest_limit_on_the_way_up_counts)
{
    assert_true(isinf(thread_limits_read(scratch).tasks));
    put("proc/self", "cgroup", "0::/outer/inner\n");
    put("sys/fs/cgroup/outer/inner", "pids.max", "max\n");
    put("sys/fs/cgroup/outer/inner", "cpu.max", "4600000 100000\n");
    put("sys/fs/cgroup/outer", "pids.max", "1024\n");
    put("sys/fs/cgroup/outer", "cpu.max", "max 100000\n");
    put("sys/fs/cgroup", "pids.max", "4096\n");
    struct thread_limits limits = thread_limits_read(scratch);
    assert_int_equal(limits.tasks, 1024);
    assert_int_equal(limits.quota, 46);
}

TEST(a_container_of_version_1_has_its_limits_at_the_top)
{
    put("proc/self", "cgroup", "7:pids:/docker/abc\n4:cpu,cpuacct:/docker/abc\n");
    put("sys/fs/cgroup/pids", "pids.max", "512\n");
    put("sys/fs/cgroup/cpu,cpuacct", "cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/cpu,cpuacct", "cpu.cfs_quota_us", "-1\n");
    assert_int_equal(thread_limits_read(scratch).tasks, 512);
    assert_true(isinf(thread_limits_read(scratch).quota));
    put("sys/fs/cgroup/cpu,cpuacct", "cpu.cfs_quota_us", "800000\n");
    assert_int_equal(thread_limits_read(scratch).quota, 8);
}

static const char *capped(double quota, double tasks, uint32_t workers)
{
    struct strings env = {0};
    thread_pools_cap(&pool, &env, (struct thread_limits){384, quota, tasks}, workers);
    return env.count ? env_get(&env, "OMP_NUM_THREADS") : "as it was";
}

TEST(pools_are_capped_only_where_threads_are_scarce)
{
    assert_string_equal(capped(46, INFINITY, 1), "as it was");
    assert_string_equal(capped(46, 12288, 1), "as it was");
    assert_string_equal(capped(46, 1024, 1), "16");
    assert_string_equal(capped(INFINITY, 1024, 4), "4");
    assert_string_equal(capped(6.5, 1024, 1), "6");
    assert_string_equal(capped(0.5, 1024, 1), "1");
}

TEST(what_the_user_set_stays)
{
    struct strings env = {0};
    env_put(&pool, &env, "OMP_NUM_THREADS=40");
    thread_pools_cap(&pool, &env, (struct thread_limits){384, 46, 1024}, 1);
    assert_string_equal(strings_join(&pool, &env, " "),
                        "OMP_NUM_THREADS=40 RAYON_NUM_THREADS=16 TOKIO_WORKER_THREADS=16");
}

RUN_TESTS(CASE(the_tightest_limit_on_the_way_up_counts),
          CASE(a_container_of_version_1_has_its_limits_at_the_top),
          CASE(pools_are_capped_only_where_threads_are_scarce), CASE(what_the_user_set_stays))
