/* --then: a command that follows the training, on the first node. */
#include "agent/job/internal.h"

#include "agent/group/failure.h"
#include "agent/host/shell.h"
#include "agent/logs/tap.h"
#include "agent/worker/process_set.h"
#include "common/env.h"
#include "common/text.h"

struct then {
    struct job *job;
    struct tap tap;
    struct ending ending;
};

static void on_started(void *context, size_t index, pid_t pid)
{
    (void)index;
    struct job *job = ((struct then *)context)->job;
    HOLD(&job->lock);
    job->then_pid = pid;
}

static void on_output(void *context, size_t index, bool is_errors, const char *data, size_t size)
{
    (void)index;
    (void)is_errors;
    tap_feed(&((struct then *)context)->tap, data, size);
}

static void on_text(struct tap *tap, const char *text, size_t size)
{
    struct job *job = tap->context;
    HOLD(&job->lock);
    job->worked_at = clock_ms();
    job_read_results(job, text, size);
}

static void on_ended(void *context, size_t index, struct ending ending)
{
    ((struct then *)context)->ending = ending;
    on_started(context, index, 0);
}

static int64_t on_tick(void *context)
{
    struct then *then = context;
    tap_tick(&then->tap);
    return job_task_grace(then->job);
}

static bool workers_have_succeeded(struct job *job)
{
    HOLD(&job->lock);
    for (size_t i = 0; i < job->worker_count; i++)
        if (job->workers[i].exit_code != 0 || job->workers[i].was_stopped)
            return false;
    return job->task_grace == KEEP_GOING && !job->member.failure.kind;
}

void job_run_then(struct job *job, const struct process_spec *shared, struct log_file *file)
{
    const Dt__JobSpec *spec = job->spec;
    if (!*spec->then || job->position != 0 || !workers_have_succeeded(job))
        return;
    AUTO(pool_free) struct pool pool = {0};
    struct then then = {job,
                        .tap = {.spool = job->spool,
                                .file = file,
                                .mask = {.secrets = spec->masked, .secret_count = spec->n_masked},
                                .on_text = on_text,
                                .context = job}};
    struct process_spec process = {shell_argv(&pool, &shared->env, spec->then),
                                   .folder = shared->folder};
    strings_add_all(&pool, &process.env, shared->env.items, shared->env.count);
    env_put(&pool, &process.env, "PYTHONUNBUFFERED=1");
    spool_note(job->spool, "the training has succeeded; running --then");
    process_set_run(&process, 1,
                    &(struct process_set_hooks){&then, on_started, on_output, on_ended, on_tick,
                                                .wake_fd = job->task_wakeup.read_fd});
    tap_flush(&then.tap);
    struct failure failure = {DT__FAILURE_KIND__FAILURE_THEN, job->member.report.started,
                              job->member.node, .code = ending_exit_code(then.ending),
                              .at = clock_ms()};
    tap_last_lines(&then.tap, FAILURE_LINES, failure.detail, sizeof failure.detail);
    tap_close(&then.tap);
    if (failure.code)
        job_post(job, (struct member_event){.kind = MEMBER_FAILED, .failure = &failure});
}
