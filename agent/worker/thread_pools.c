#define _GNU_SOURCE
#include "agent/worker/thread_pools.h"

#include <math.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "common/units.h"

/* A worker and its data loaders have several pools each. With room for the first number of whole
 * pools they are left alone; otherwise they are made small enough for the second. */
#define AMPLE_POOLS 16
#define CAPPED_POOLS 64

static char *read_text(struct pool *pool, const char *folder, const char *name)
{
    AUTO(buf_free) struct buf text = {0};
    file_read(pool_printf(pool, "%s/%s", folder, name), 64 * KIB, &text, &(struct dt_err){0});
    return text_trim(pool_string(pool, buf_text(&text)));
}

/* NaN for "max", -1 and nothing, which fmin() passes over. */
static double number_of(const char *text)
{
    int64_t number;
    return text && parse_count(text, &number) && number > 0 ? (double)number : NAN;
}

static void tighten(struct pool *pool, const char *folder, struct thread_limits *limits)
{
    char *period = read_text(pool, folder, "cpu.max");
    const char *quota = text_split(&period, ' ');
    limits->quota = fmin(limits->quota, number_of(quota) / number_of(period));
    limits->quota =
        fmin(limits->quota, number_of(read_text(pool, folder, "cpu.cfs_quota_us")) /
                                number_of(read_text(pool, folder, "cpu.cfs_period_us")));
    limits->tasks = fmin(limits->tasks, number_of(read_text(pool, folder, "pids.max")));
}

struct thread_limits thread_limits_read(const char *root)
{
    AUTO(pool_free) struct pool pool = {0};
    cpu_set_t allowed;
    bool is_known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    struct thread_limits limits = {
        (double)(is_known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN)), INFINITY,
        INFINITY};
    /* Each line is ID:CONTROLLERS:PATH. A container may have its own cgroup mounted as the top. */
    char *rest = read_text(&pool, root, "proc/self/cgroup");
    for (char *path; (path = text_split(&rest, '\n'));) {
        text_split(&path, ':');
        const char *controllers = text_split(&path, ':');
        for (char *slash = path; slash;) {
            tighten(&pool, pool_printf(&pool, "%s/sys/fs/cgroup/%s%s", root, controllers, path),
                    &limits);
            if ((slash = strrchr(path, '/')))
                *slash = '\0';
        }
    }
    return limits;
}

void thread_pools_cap(struct pool *pool, struct strings *env, struct thread_limits limits,
                      uint32_t workers)
{
    /* MKL, OpenBLAS and NumExpr follow the first. Their own variables would overrule the user's. */
    static const char *const names[] = {"OMP_NUM_THREADS", "RAYON_NUM_THREADS",
                                        "TOKIO_WORKER_THREADS"};
    double tasks = limits.tasks / workers;
    if (tasks >= limits.cores * AMPLE_POOLS)
        return;
    double size = fmax(floor(fmin(tasks / CAPPED_POOLS, limits.quota / workers)), 1);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!env_get(env, names[i]))
            env_set(pool, env, names[i], "%.0f", size);
}
