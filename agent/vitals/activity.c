#include "agent/vitals/activity.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/host/usage.h"
#include "agent/worker/proc.h"
#include "common/clock.h"
#include "common/text.h"

#define WORKING_CPU_SHARE 0.05
#define WORKING_BYTES_PER_S 100e3 /* far more than heartbeats and logs */
/* A GPU that spins in a collective reads 100% busy, but draws little, never varies, and leaves
 * its memory alone. */
#define WORKING_MEMORY_PERCENT 3
#define WORKING_POWER_SHARE 0.55
#define WORKING_POWER_SWING 0.08
#define BUSY_PERCENT 90

enum {
    USER_TIME_FIELD = 11 /* counted from the state */
};

static double number_after(const char *text, const char *label)
{
    const char *at = strstr(text, label);
    return at ? strtod(at + strlen(label), NULL) : 0;
}

struct worker_tree {
    struct activity *activity;
    pid_t session;
};

static void add_process(void *context, pid_t pid)
{
    const struct worker_tree *tree = context;
    struct activity *activity = tree->activity;
    AUTO(pool_free) struct pool pool = {0};
    char *rest = strrchr(proc_read(&pool, pid, "stat"), ')');
    for (int field = -1; rest && field < USER_TIME_FIELD + 4; field++) {
        const char *value = text_split(&rest, ' '); /* its own times, and its ended children's */
        if (field >= USER_TIME_FIELD)
            activity->cpu_ms += strtod(value, NULL) * 1000 / (double)sysconf(_SC_CLK_TCK);
    }
    const char *io = proc_read(&pool, pid, "io");
    activity->io_bytes += number_after(io, "rchar:") + number_after(io, "wchar:");
    /* Heartbeats come from other threads, or from a service in a session of its own. */
    if (getsid(pid) == tree->session)
        activity->main_threads_wrote +=
            number_after(proc_read(&pool, pid, pool_printf(&pool, "task/%d/io", pid)), "wchar:");
}

struct activity activity_sample(const pid_t *pids, size_t count, const struct gpu_list *gpus)
{
    struct usage_counters counters = usage_read_counters();
    struct activity activity = {.at = clock_ms(),
                                .traffic_bytes = counters.received + counters.sent};
    for (size_t i = 0; i < count; i++)
        proc_each_in_tree(pids[i], add_process, &(struct worker_tree){&activity, pids[i]});
    for (; activity.gpu_count < MIN(gpus->count, ACTIVITY_GPUS); activity.gpu_count++) {
        const Dt__Gpu *gpu = gpus->gpus[activity.gpu_count];
        activity.gpus[activity.gpu_count] =
            (struct gpu_activity){gpu->utilization, gpu->power_w / gpu->power_limit_w,
                                  gpu->memory_used_mib, gpu->memory_utilization};
    }
    return activity;
}

static bool gpu_shows_work(const struct gpu_activity *before, const struct gpu_activity *after)
{
    /* With no reading of power, a busy GPU must be believed. */
    if (isnan(after->power_share))
        return after->utilization > 0;
    return after->power_share >= WORKING_POWER_SHARE ||
           after->memory_utilization >= WORKING_MEMORY_PERCENT ||
           fabs(after->power_share - before->power_share) >= WORKING_POWER_SWING ||
           (after->utilization > 0 && after->utilization < BUSY_PERCENT) ||
           fabs(after->memory_mib - before->memory_mib) >= 1;
}

bool activity_shows_work(const struct activity *before, const struct activity *after)
{
    double ms = (double)(after->at - before->at), least_bytes = WORKING_BYTES_PER_S * ms / 1000;
    bool may_be_spinning = false;
    for (size_t i = 0; i < MIN(before->gpu_count, after->gpu_count); i++) {
        if (gpu_shows_work(&before->gpus[i], &after->gpus[i]))
            return true;
        may_be_spinning = may_be_spinning || after->gpus[i].utilization >= BUSY_PERCENT;
    }
    /* A thread that waits for such a GPU takes a whole core. */
    return after->main_threads_wrote > before->main_threads_wrote ||
           after->io_bytes - before->io_bytes > least_bytes ||
           after->traffic_bytes - before->traffic_bytes > least_bytes ||
           (!may_be_spinning && after->cpu_ms - before->cpu_ms > WORKING_CPU_SHARE * ms);
}

char *activity_describe(struct pool *pool, pid_t pid)
{
    const char *status = proc_read(pool, pid, "status"), *place = proc_read(pool, pid, "wchan");
    const char *state = strstr(status, "State:"), *word = state ? strchr(state, '(') : NULL;
    bool has_place = *place && !text_equal(place, "0");
    return pool_printf(pool, "%.*s%s%s, %.0f threads, %.0f MiB",
                       word ? (int)strcspn(word + 1, ")") : 4, word ? word + 1 : "gone",
                       has_place ? " in " : "", has_place ? place : "",
                       number_after(status, "Threads:"), number_after(status, "VmRSS:") / KIB);
}
