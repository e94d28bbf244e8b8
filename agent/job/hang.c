/* Whether this node's workers still do anything, and what can be learnt of them once none do. */
#define STACKS_MS SECONDS(1)
#define STACKS_LOOK_MS 10
#define _GNU_SOURCE
#include "agent/job/internal.h"

#include <signal.h>
#include <sys/resource.h>

#include "agent/vitals/activity.h"
#include "agent/workspace/growth.h"

#define LONGEST_SAMPLE_MS SECONDS(20)

enum {
    SAMPLES_PER_TIMEOUT = 4
};

size_t job_list_running_workers(const struct job *job, pid_t pids[JOB_WORKER_LIMIT])
{
    size_t count = 0;
    for (size_t i = 0; i < job->worker_count; i++)
        if (job->workers[i].pid > 0 && job->workers[i].exit_code < 0)
            pids[count++] = job->workers[i].pid;
    if (job->then_pid && !count)
        pids[count++] = job->then_pid;
    return count;
}

int64_t job_worked_at(const struct job *job)
{
    int64_t at =
        MAX(job->worked_at, job->checkpoints ? checkpoints_active_at(job->checkpoints) : 0);
    for (size_t i = 0; i < job->worker_count; i++)
        at = MAX(at, job->workers[i].output_at);
    return at;
}

/* While there is output, nothing else need be measured. */
void job_watch_for_work(struct job *job)
{
    int64_t pause_ms = MIN(job->spec->hang_timeout_ms / SAMPLES_PER_TIMEOUT, LONGEST_SAMPLE_MS);
    struct activity before = {0};
    int64_t last_write = 0;
    while (!wakeup_wait(&job->closed_wakeup, clock_after(pause_ms))) {
        AUTO(pool_free) struct pool pool = {0};
        pid_t pids[JOB_WORKER_LIMIT];
        monitor_lock(&job->lock);
        size_t count = clock_ms() - job_worked_at(job) < pause_ms / 2
                           ? 0
                           : job_list_running_workers(job, pids);
        monitor_unlock(&job->lock);
        if (count == 0) {
            before.at = 0;
            continue;
        }
        struct local_node_view view =
            local_node_view(job->node, &pool, job->spec, pause_ms / 2, clock_after(pause_ms));
        struct activity after = activity_sample(pids, count, &view.gpus);
        bool shows_work = before.at && activity_shows_work(&before, &after);
        /* Looking at every file costs most, so it comes last. */
        int64_t write =
            shows_work ? last_write : workspace_last_write(&job->node->workspace, job->spec);
        HOLD(&job->lock);
        if (shows_work || write != last_write)
            job->worked_at = clock_ms();
        before = after;
        last_write = write;
    }
}

void job_examine_hung_workers(struct job *job)
{
    AUTO(pool_free) struct pool pool = {0};
    for (size_t i = 0; i < job->worker_count; i++) {
        const struct worker_state *worker = &job->workers[i];
        if (worker->pid <= 0 || worker->exit_code >= 0)
            continue;
        spool_note(job->spool, "rank %u is %s; its last line: %s", worker->rank,
                   activity_describe(&pool, worker->pid),
                   *worker->last_line ? worker->last_line : "none");
        /* Python's fault handler then prints every thread's stack. A core could fill the disk. */
        prlimit(worker->pid, RLIMIT_CORE, &(struct rlimit){0, 0}, NULL);
        kill(worker->pid, SIGABRT);
        kill(worker->pid, SIGCONT);
    }
    /* The TERM that follows would end them before they had printed. */
    int64_t deadline = clock_after(STACKS_MS);
    for (size_t i = 0; i < job->worker_count; i++)
        while (job->workers[i].pid > 0 && job->workers[i].exit_code < 0 &&
               kill(job->workers[i].pid, 0) == 0 && clock_left(deadline))
            clock_sleep(STACKS_LOOK_MS);
}
