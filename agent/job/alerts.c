/* While workers run: samples for the curves, and events for what someone who pays should know. */
#include "agent/job/internal.h"

#include <math.h>
#include <sys/statvfs.h>

#include "common/text.h"
#include "common/units.h"

#define SAMPLE_MS SECONDS(1)
#define HARDWARE_MS SECONDS(10)
#define GPU_WAIT_MS SECONDS(3)
#define SAVE_MS MINUTES(1)
#define IDLE_LOAD 5
#define NEAR_BUDGET 0.8
#define BUDGET_NEWS "the job has spent 80% of what its budget leaves for training"

struct watch {
    struct alarm idle[JOB_WORKER_LIMIT], throttled[JOB_WORKER_LIMIT], disk, lead_gone;
    struct alarm *lagging; /* by position */
    struct disk_watch free_space;
};

static uint32_t own_node(const struct job *job)
{
    return job->spec->members[job->position]->index;
}

static void judge_gpus(struct job *job, struct watch *watch, const struct gpu_list *gpus)
{
    double total = 0;
    for (size_t i = 0; i < MIN(gpus->count, JOB_WORKER_LIMIT); i++) {
        const Dt__Gpu *gpu = gpus->gpus[i];
        total += gpu->utilization;
        if (alarm_step(&watch->idle[i], gpu->utilization < IDLE_LOAD, IDLE_GPU_MS, clock_ms()))
            job_record(job, DT__EVENT_KIND__EVENT_ALERT, NULL,
                       "node %u: GPU %u has been idle for %s", own_node(job), gpu->index,
                       format_duration(IDLE_GPU_MS).text);
        if (alarm_step(&watch->throttled[i], text_equal(gpu->health, "throttled"), THROTTLED_MS,
                       clock_ms()))
            job_record(job, DT__EVENT_KIND__EVENT_ALERT, NULL, "node %u: GPU %u is throttled: %s",
                       own_node(job), gpu->index, gpu->problem);
    }
    job->vitals.gpu_load = gpus->count ? total / (double)gpus->count : NAN;
}

static void look_at_hardware(struct job *job, struct watch *watch)
{
    AUTO(pool_free) struct pool pool = {0};
    struct local_node_view view =
        local_node_view(job->node, &pool, job->spec, HARDWARE_MS / 2, clock_after(GPU_WAIT_MS));
    struct statvfs disk;
    double free_bytes = statvfs(job->node->workspace.path, &disk) == 0 && disk.f_blocks
                            ? (double)disk.f_bavail * (double)disk.f_frsize
                            : NAN;
    HOLD(&job->lock);
    judge_gpus(job, watch, &view.gpus);
    if (alarm_step(&watch->disk, disk_is_filling(&watch->free_space, free_bytes / MIB, clock_ms()),
                   0, clock_ms()))
        job_record(job, DT__EVENT_KIND__EVENT_ALERT, NULL,
                   "node %u: its disk is filling up; %s is free", own_node(job),
                   format_size((uint64_t)free_bytes).text);
}

static void look_for_stragglers(struct job *job, struct watch *watch)
{
    struct standing *nodes = job->vitals.standings;
    nodes[0] = (struct standing){job->vitals.reader.figures.step, job->vitals.gpu_load};
    struct standing usual = standing_usual(nodes, job->spec->n_members);
    for (size_t i = 0; i < job->spec->n_members; i++) {
        enum lag lag = standing_judge(nodes[i], usual);
        uint32_t node = job->spec->members[i]->index;
        if (!alarm_step(&watch->lagging[i], lag != NO_LAG, STRAGGLING_MS, clock_ms()))
            continue;
        if (lag == BEHIND_IN_STEPS)
            job_record(job, DT__EVENT_KIND__EVENT_ALERT, NULL,
                       "node %u is straggling: it is at step %.0f, and others at %.0f", node,
                       nodes[i].step, usual.step);
        else
            job_record(job, DT__EVENT_KIND__EVENT_ALERT, NULL,
                       "node %u is straggling: its GPUs are %.0f%% busy and others' %.0f%%, which "
                       "is how waiting looks",
                       node, nodes[i].gpu_load, usual.gpu_load);
    }
}

static void look_at_budget(struct job *job)
{
    const Dt__Policy *policy = job->spec->policy;
    struct spend_limit *spend_limit = job->node->spend_limit;
    if (!policy || !(spend_limit_budget_used(spend_limit, policy->budget) >= NEAR_BUDGET) ||
        spend_limit_has_noted(spend_limit, BUDGET_NEWS))
        return;
    job_record(job, DT__EVENT_KIND__EVENT_ALERT, NULL, "%s", BUDGET_NEWS);
    job_notify(job, "budget", BUDGET_NEWS);
}

/* The lead tells of any other loss. */
static void look_for_the_lead(struct job *job, struct watch *watch)
{
    AUTO(pool_free) struct pool pool = {0};
    bool is_gone = job->has_heard_lead && !job->member.report.outcome &&
                   clock_ms() - job->member.heard_at >= job->spec->node_timeout_ms;
    if (alarm_step(&watch->lead_gone, is_gone && !spend_limit_is_supervised(job->node->spend_limit),
                   0, clock_ms()))
        job_notify(job, "lost",
                   pool_printf(&pool, "node %u, which leads, has gone silent",
                               job->spec->members[0]->index));
}

/* Returns whether workers are running. */
static bool look(struct job *job, struct watch *watch, bool was_running)
{
    HOLD(&job->lock);
    bool is_running = member_job_state(&job->member) == DT__JOB_STATE__JOB_RUNNING;
    if (job->closed)
        return false;
    if (job->position == 1)
        look_for_the_lead(job, watch);
    if (is_running || was_running)
        job_add_sample(job);
    if (is_running)
        job_measure_traffic(job);
    if (is_running && job->position == 0) {
        job_judge_network(job);
        look_at_budget(job);
        look_for_stragglers(job, watch);
    }
    if (!is_running && was_running) {
        job_save_history(job);
        for (size_t i = 0; i < JOB_WORKER_LIMIT; i++)
            watch->idle[i].since = 0;
        for (size_t i = 0; i < job->spec->n_members; i++)
            watch->lagging[i].since = 0;
    }
    return is_running;
}

void job_watch_vitals(struct job *job)
{
    AUTO(pool_free) struct pool pool = {0};
    struct watch *watch = POOL_NEW(&pool, struct watch, 1);
    watch->lagging = POOL_NEW(&pool, struct alarm, job->spec->n_members);
    int64_t hardware_at = 0, save_at = clock_after(SAVE_MS);
    for (bool is_running = false; !wakeup_wait(&job->closed_wakeup, clock_after(SAMPLE_MS));) {
        is_running = look(job, watch, is_running);
        if (is_running && !clock_left(hardware_at)) {
            hardware_at = clock_after(HARDWARE_MS);
            look_at_hardware(job, watch);
        }
        if (is_running && !clock_left(save_at)) {
            save_at = clock_after(SAVE_MS);
            HOLD(&job->lock);
            if (!job->closed)
                job_save_history(job);
        }
    }
}
