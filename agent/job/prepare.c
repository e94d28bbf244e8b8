/* What a node does before it arrives at the first barrier: data, setup, and counting its workers.
 */
#include "agent/job/internal.h"

#include "agent/data/data.h"
#include "agent/embedded/embedded.h"
#include "agent/frameworks/frameworks.h"
#include "agent/host/shell.h"
#include "agent/logs/tap.h"
#include "agent/worker/contract.h"
#include "agent/worker/process_set.h"
#include "agent/workspace/environment.h"
#include "agent/workspace/setup_inputs.h"
#include "common/env.h"
#include "common/io.h"
#include "common/text.h"

#define GPU_COUNT_MAX_AGE_MS SECONDS(60)
#define GPU_COUNT_TIMEOUT_MS SECONDS(60)

struct setup_run {
    struct job *job;
    struct tap tap;
    struct ending ending;
    struct setup_watch *watch;
};

static void on_output(void *context, size_t index, bool is_errors, const char *data, size_t size)
{
    (void)index;
    (void)is_errors;
    struct setup_run *run = context;
    tap_feed(&run->tap, data, size);
    HOLD(&run->job->lock);
    run->job->worked_at = clock_ms();
}

static void on_ended(void *context, size_t index, struct ending ending)
{
    (void)index;
    ((struct setup_run *)context)->ending = ending;
}

static int64_t on_tick(void *context)
{
    struct setup_run *run = context;
    tap_tick(&run->tap);
    setup_watch_drain(run->watch);
    return job_task_grace(run->job);
}

static const char *installing_command(struct job *job, const struct strings *env, struct pool *pool)
{
    struct dt_err err;
    const char *python = contract_python(pool, env);
    const char *hooks = embedded_path(pool, job->node->programs_folder, EMBEDDED_PYTHON, &err);
    if (!hooks || !python)
        return pool_printf(pool, "echo %s; exit 1",
                           text_shell_quote(pool, hooks ? "this image has no Python" : err.msg));
    return pool_printf(
        pool, "%s %s %s", text_shell_quote(pool, python),
        text_shell_quote(pool, path_join(pool, path_parent(pool, hooks), "install.py")),
        text_shell_quote(pool, job->spec->install));
}

/* It then prepares again only because a restart has erased what its setup installed. */
static bool has_started(struct job *job)
{
    HOLD(&job->lock);
    return job->member.report.started;
}

static void run_setup(struct job *job, struct strings env, struct pool *pool,
                      struct failure *failure)
{
    const Dt__JobSpec *spec = job->spec;
    struct workspace *workspace = &job->node->workspace;
    if (*spec->install && spec->is_on_own_host) {
        spool_note(job->spool, "%s is not installed here, as this machine is your own",
                   spec->install);
        return;
    }
    bool has_run = !spec->force_setup && workspace_has_setup(workspace, spec->setup_hash);
    const char *changed = has_run ? setup_inputs_find_change(workspace, pool) : NULL;
    if (has_run && !changed) {
        spool_note(job->spool, "setup is unchanged, so it is skipped");
        return;
    }
    if (workspace_has_lost_setup(workspace) && has_started(job))
        spool_note(job->spool, "setup runs again, as the restart has erased what it installed");
    if (changed)
        spool_note(job->spool, "setup runs again, as it read %s, which has changed", changed);
    AUTO(io_close) int turn = job_await_setup_turn(job);
    struct setup_run run = {
        .job = job,
        .tap = {.spool = job->spool,
                .source = LOG_SOURCE_SETUP,
                .mask = {.secrets = spec->masked, .secret_count = spec->n_masked}},
    };
    const char *command = environment_ask_shell(
        workspace, pool, *spec->install ? installing_command(job, &env, pool) : spec->setup);
    struct process_spec process = {shell_argv(pool, &env, command), env, .folder = workspace->path};
    struct process_set_hooks hooks = {&run,     NULL,    on_output,
                                      on_ended, on_tick, .wake_fd = job->task_wakeup.read_fd};
    workspace_begin_setup(workspace);
    int64_t began_at = workspace_now(workspace);
    run.watch = setup_watch_begin(workspace, pool);
    process_set_run(&process, 1, &hooks);
    bool are_inputs_known = setup_watch_end(run.watch);
    tap_flush(&run.tap);

    failure->code = ending_exit_code(run.ending);
    if (failure->code != 0 || job_task_grace(job) != KEEP_GOING) {
        failure->kind = DT__FAILURE_KIND__FAILURE_SETUP;
        tap_last_lines(&run.tap, FAILURE_LINES, failure->detail, sizeof failure->detail);
    }
    tap_close(&run.tap);
    workspace_end_setup(workspace, began_at,
                        failure->kind || !are_inputs_known ? (ProtobufCBinaryData){0}
                                                           : spec->setup_hash);
    const char *made = environment_find(workspace, pool, spec->setup, &env, began_at);
    if (made && !failure->kind && !env_get(&env, "PYTHON_EXEC"))
        spool_note(job->spool, "the job uses the Python environment in %s", made);
    login_env_forget(job->node->login); /* setup may have installed another Python */
}

static bool is_stopped(void *job)
{
    return job_task_grace(job) != KEEP_GOING;
}

static void count_staged(void *context, uint64_t bytes)
{
    struct job *job = context;
    HOLD(&job->lock);
    job->member.report.staged_bytes += bytes;
}

static void stage_data(struct job *job, struct pool *pool, struct failure *failure)
{
    struct staging_watch watch = {{is_stopped, job}, {count_staged, job}};
    struct dt_err err;
    for (size_t i = 0; i < job->spec->n_data && !failure->kind; i++) {
        if (data_stage_alone(job->node, job->spec->data[i], job->spool, watch, &err) == 0)
            continue;
        failure->kind = DT__FAILURE_KIND__FAILURE_EXEC;
        text_copy(
            failure->detail, sizeof failure->detail,
            pool_printf(pool, "cannot stage %s%s%s", err.msg, *err.hint ? "; try " : "", err.hint));
    }
}

static void protect_earlier_files(struct job *job, struct pool *pool, struct failure *failure)
{
    struct dt_err err;
    if (failure->kind || job_protect_earlier_files(job, &err) == 0)
        return;
    failure->kind = DT__FAILURE_KIND__FAILURE_EXEC;
    text_copy(failure->detail, sizeof failure->detail,
              pool_printf(pool, "%s%s%s", err.msg, *err.hint ? "; try " : "", err.hint));
}

/* Gives up waiting for nvidia-smi when the job is stopped. */
static struct local_node_view look_at_node(struct job *job, struct pool *pool)
{
    int64_t deadline = clock_after(job->spec->workers ? SECONDS(2) : GPU_COUNT_TIMEOUT_MS);
    for (;;) {
        struct local_node_view view = local_node_view_before_setup(
            job->node, pool, job->spec, GPU_COUNT_MAX_AGE_MS, clock_after(SECONDS(1)));
        if (view.gpus_known || clock_left(deadline) == 0 || job_task_grace(job) != KEEP_GOING)
            return view;
        clock_sleep(10);
    }
}

static uint32_t count_workers(struct job *job, const struct local_node_view *view,
                              struct pool *pool, struct failure *failure)
{
    const Dt__Launcher *launcher = job->spec->launcher;
    if (launcher && launcher->warns_of_unused_gpus && view->gpus.count > 1)
        spool_note(job->spool,
                   "warning: one worker leaves %zu of this node's %zu GPUs unused; try "
                   "--nproc-per-node gpu",
                   view->gpus.count - 1, view->gpus.count);
    /* An image may lack nvidia-smi and still use the GPUs, if it is told how many there are. */
    bool has_devices = file_exists("/dev/nvidiactl") || file_exists("/dev/kfd");
    bool lacks_gpus = launcher && launcher->needs_gpus && view->gpus.count == 0 &&
                      !(job->spec->workers && (has_devices || !view->gpus_known));
    if (job->spec->workers && !lacks_gpus)
        return job->spec->workers;
    if (!view->gpus_known && view->gpus.count == 0) {
        failure->kind = DT__FAILURE_KIND__FAILURE_EXEC;
        text_copy(failure->detail, sizeof failure->detail,
                  pool_printf(pool, "cannot count its GPUs: %s; give --nproc-per-node",
                              view->gpus.error));
    } else if (lacks_gpus) {
        failure->kind = DT__FAILURE_KIND__FAILURE_EXEC;
        text_copy(failure->detail, sizeof failure->detail,
                  pool_printf(pool, "has no GPU, and the job asked for GPUs: %s",
                              view->gpus.error ? view->gpus.error
                              : has_devices ? "no nvidia-smi counts them; give --nproc-per-node N"
                                            : "no nvidia-smi on the PATH shows any"));
    } else if (view->gpus.error) {
        spool_note(job->spool, "found %zu GPU%s, and %s", view->gpus.count,
                   text_plural(view->gpus.count), view->gpus.error);
    }
    return (uint32_t)(view->gpus.count ? view->gpus.count
                                       : MAX(launcher ? launcher->workers_without_gpus : 0, 1));
}

void job_prepare(struct job *job)
{
    AUTO(pool_free) struct pool pool = {0};
    struct failure failure = {.node = job->member.node};
    struct local_node_view view = look_at_node(job, &pool);
    const char *problem = login_env_problem(job->node->login, &pool);
    if (problem)
        spool_note(job->spool, "warning: %s", problem);
    uint32_t workers = framework_count_processes(job->spec->framework, job->position,
                                                 count_workers(job, &view, &pool, &failure));
    env_set(&pool, &view.env, NODE_INDEX_VARIABLE, "%u", failure.node);
    if (!has_started(job)) /* or else its own files would be taken for an earlier job's */
        (job->spec->standalone ? stage_data : protect_earlier_files)(job, &pool, &failure);
    if (!failure.kind && *job->spec->setup)
        run_setup(job, view.env, &pool, &failure);

    if (!failure.kind) {
        job_post(job, (struct member_event){.kind = MEMBER_PREPARED, .workers = workers});
        return;
    }
    failure.at = clock_ms();
    job_post(job, (struct member_event){.kind = MEMBER_FAILED, .failure = &failure});
    job_post(job, (struct member_event){.kind = MEMBER_IDLE});
}
