/* This node's workers during one attempt. */
#include "agent/job/internal.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "agent/frameworks/frameworks.h"
#include "agent/frameworks/horovod_store.h"
#include "agent/group/failure.h"
#include "agent/host/interfaces.h"
#include "agent/job/own_launcher.h"
#include "agent/job/xid_watch.h"
#include "agent/logs/tap.h"
#include "agent/vitals/python_hooks.h"
#include "agent/worker/contract.h"
#include "agent/worker/process_set.h"
#include "common/env.h"
#include "common/text.h"
#include "lib/job/advice.h"

#define SLURMS_SIGNAL_MS SECONDS(1)

struct attempt {
    struct job *job;
    struct placement place;
    struct process_spec shared, *workers;
    struct own_launcher launcher;
    struct log_file file;
    struct tap *taps; /* for each worker stdout, and stderr if that is kept apart */
    struct xid_watch *xids;
    bool is_failing, is_stopping;
    size_t signalled_by_slurm; /* workers */
    int64_t slurm_awaited_until;
};

static void on_started(void *context, size_t index, pid_t pid)
{
    struct job *job = ((struct attempt *)context)->job;
    HOLD(&job->lock);
    job->workers[index].pid = pid;
}

/* Of the stream that tells most about a failure. */
static struct tap *telling_tap(const struct attempt *attempt, size_t index)
{
    return &attempt->taps[2 * index + (attempt->taps[2 * index + 1].recent.len > 0)];
}

static void show_last_line(struct attempt *attempt, size_t index, bool is_new)
{
    HOLD(&attempt->job->lock);
    struct worker_state *worker = &attempt->job->workers[index];
    tap_last_lines(telling_tap(attempt, index), 1, worker->last_line, sizeof worker->last_line);
    if (is_new)
        worker->output_at = clock_ms();
}

static void on_output(void *context, size_t index, bool is_errors, const char *data, size_t size)
{
    struct attempt *attempt = context;
    tap_feed(&attempt->taps[2 * index + is_errors], data, size);
    show_last_line(attempt, index, true);
}

static void on_text(struct tap *tap, const char *text, size_t size)
{
    struct attempt *attempt = tap->context;
    HOLD(&attempt->job->lock);
    job_read_figures(attempt->job, (size_t)(tap - attempt->taps) / 2, text, size);
}

/* A save that cannot be loaded lacks files too, and an earlier one is then tried. */
static void add_advice(const struct attempt *attempt, struct failure *failure)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__JobSpec *spec = attempt->job->spec;
    const char *restored = env_get(&attempt->shared.env, "DTRAIN_CHECKPOINT");
    const char *advice = advice_on_module(&pool, spec, failure->detail);
    if (!advice && !(restored && *restored))
        advice = advice_on_file(&pool, spec, attempt->shared.folder, failure->detail);
    if (advice && failure->kind == DT__FAILURE_KIND__FAILURE_EXIT && !failure->secondary)
        text_copy(failure->advice, sizeof failure->advice, advice);
}

static struct failure describe(const struct attempt *attempt, size_t index, struct ending ending)
{
    struct failure failure = {
        .kind = DT__FAILURE_KIND__FAILURE_EXEC,
        .attempt = attempt->place.attempt,
        .node = attempt->job->member.node,
        .rank = attempt->place.first_rank + (uint32_t)index,
        .code = ending_exit_code(ending),
        .out_of_memory = ending.out_of_memory,
        .at = clock_ms(),
    };
    if (ending.kind == NEVER_STARTED)
        return failure;
    failure.code = ending.value;
    failure.kind = ending.kind == ENDED_BY_EXIT ? DT__FAILURE_KIND__FAILURE_EXIT
                                                : DT__FAILURE_KIND__FAILURE_SIGNAL;
    AUTO(pool_free) struct pool pool = {0};
    char *output = pool_alloc(&pool, FAILURE_OUTPUT_BYTES);
    tap_last_lines(telling_tap(attempt, index), SIZE_MAX, output, FAILURE_OUTPUT_BYTES);
    failure_take_output(&failure, output);
    failure_classify(&failure);
    add_advice(attempt, &failure);
    return failure;
}

/* `why_not` says why a worker never started. */
static void record_ending(struct attempt *attempt, size_t index, struct ending ending,
                          const char *why_not)
{
    struct job *job = attempt->job;
    struct failure failure = describe(attempt, index, ending);
    if (ending.kind == NEVER_STARTED)
        text_copy(failure.detail, sizeof failure.detail, why_not);
    HOLD(&job->lock);
    job->workers[index].exit_code = ending_exit_code(ending);
    job->workers[index].was_stopped = job->task_grace != KEEP_GOING;
    if (ending_exit_code(ending) == 0 && !job->workers[index].was_stopped)
        job_check_hooks_were_live(job);
    if (ending_exit_code(ending) != 0)
        job_advance(job, (struct member_event){.kind = MEMBER_FAILED, .failure = &failure});
    else if (failure.rank == 0 && framework_has_driver(job->spec))
        job_advance(job, (struct member_event){.kind = MEMBER_FINISHED});
}

static void on_ended(void *context, size_t index, struct ending ending)
{
    struct attempt *attempt = context;
    char why_not[600] = "";
    const char *program = attempt->shared.argv.items[0];
    AUTO(pool_free) struct pool pool = {0};
    bool exists =
        ending.kind == NEVER_STARTED && strchr(program, '/') &&
        file_exists(path_join(&pool, *program == '/' ? "" : attempt->shared.folder, program));
    if (ending.kind == NEVER_STARTED)
        snprintf(why_not, sizeof why_not, "cannot execute %.400s: %s", program,
                 exists && ending.value == ENOENT
                     ? "the interpreter in its #! line is missing, or its lines end in CRLF"
                     : strerror(ending.value));
    tap_flush(&attempt->taps[2 * index]);
    tap_flush(&attempt->taps[2 * index + 1]);
    show_last_line(attempt, index, false);
    if (index == 0) {
        char last_words[KIB];
        tap_last_lines(telling_tap(attempt, index), FAILURE_LINES, last_words, sizeof last_words);
        ending = own_launcher_judge(&attempt->launcher, ending, last_words);
    }
    record_ending(attempt, index, ending, why_not);
}

/* Trouble that leaves the workers waiting, where other trouble ends them. */
static void look_for_trouble(struct attempt *attempt)
{
    struct job *job = attempt->job;
    struct failure failure = {
        .attempt = attempt->place.attempt, .node = job->member.node, .at = clock_ms()};
    uint32_t lost;
    enum xid_action action =
        xid_watch_trouble(attempt->xids, failure.detail, sizeof failure.detail);
    if (action == XID_REPLACE && job->spec->policy && job->spec->policy->n_slots) {
        attempt->is_failing = true;
        HOLD(&job->lock);
        job_ask_to_be_replaced(job, failure.detail);
        return;
    }
    if (action != XID_LOG) {
        failure.kind = DT__FAILURE_KIND__FAILURE_GPU;
    } else if (mesh_has_lost(job->mesh, &lost)) {
        failure.kind = DT__FAILURE_KIND__FAILURE_INTERRUPTED;
        snprintf(failure.detail, sizeof failure.detail, "it lost its route to node %u", lost);
    }
    attempt->is_failing = failure.kind;
    if (failure.kind)
        job_post(job, (struct member_event){.kind = MEMBER_FAILED, .failure = &failure});
}

static void note_stopping(struct attempt *attempt)
{
    if (!attempt->is_stopping && attempt->job->checkpoints)
        checkpoints_note_signal(attempt->job->checkpoints);
    attempt->is_stopping = true;
}

static void on_signalled(void *context)
{
    struct attempt *attempt = context;
    attempt->signalled_by_slurm++;
    note_stopping(attempt);
}

/* Slurm signals one process after another, so word of it can outrun a worker's own TERM. Ours
 * would then be the first of two. */
static bool awaits_slurms_signal(struct attempt *attempt)
{
    if (!process_is_under_slurm() || attempt->signalled_by_slurm == attempt->place.workers)
        return false;
    if (!attempt->slurm_awaited_until)
        attempt->slurm_awaited_until = clock_after(SLURMS_SIGNAL_MS);
    HOLD(&attempt->job->lock);
    const struct failure *cause = &attempt->job->member.cause;
    bool has_failed = cause->attempt == attempt->place.attempt && cause->kind &&
                      cause->kind != DT__FAILURE_KIND__FAILURE_INTERRUPTED;
    return !has_failed && clock_left(attempt->slurm_awaited_until);
}

static int64_t on_tick(void *context)
{
    struct attempt *attempt = context;
    if (!attempt->is_failing)
        look_for_trouble(attempt);
    job_check_hooks(attempt->job);
    own_launcher_tick(&attempt->launcher);
    for (size_t i = 0; i < (size_t)2 * attempt->place.workers; i++)
        tap_tick(&attempt->taps[i]);
    if (attempt->job->log_place.stem)
        log_file_tick(&attempt->file);
    int64_t grace_ms = job_task_grace(attempt->job);
    if (grace_ms == KEEP_GOING || (grace_ms && awaits_slurms_signal(attempt)))
        return KEEP_GOING;
    note_stopping(attempt);
    return grace_ms;
}

static struct placement read_placement(struct job *job, struct pool *pool)
{
    HOLD(&job->lock);
    Dt__Colleague **colleagues = POOL_NEW(pool, Dt__Colleague *, job->colleague_count);
    for (size_t i = 0; i < job->colleague_count; i++)
        colleagues[i] = message_copy(pool, job->colleagues[i]);
    return (struct placement){
        .colleagues = colleagues,
        .attempt = job->member.report.started,
        .restarts = job->run_order.restarts,
        .position = (uint32_t)job->position,
        .workers = (uint32_t)job->worker_count,
        .first_rank = job->run_order.first_rank,
        .world_size = job->run_order.world_size,
        .mesh = job->run_order.mesh,
        .round_trip_ms = job->run_order.round_trip_ms,
        .master_address = pool_string(pool, job->run_order.mesh ? mesh_address(0).text
                                                                : job->master_address.text),
        .master_port = job->master_port,
        .error_folder = path_join(pool, job->folder, "errors"),
    };
}

static int describe_workers(struct attempt *attempt, bool has_gpus, struct pool *pool,
                            struct dt_err *err)
{
    struct job *job = attempt->job;
    size_t count = attempt->place.workers;
    struct process_spec *specs = attempt->workers = POOL_NEW(pool, struct process_spec, count);
    for (uint32_t i = 0; i < count; i++) {
        specs[i] = contract_for_worker(pool, &attempt->shared, job->spec, &attempt->place, i);
        framework_adapt(pool, job->spec, &attempt->place, &attempt->shared, i, &specs[i]);
        python_hooks_offer(pool, job->node->programs_folder, &specs[i]);
        specs[i].separate_errors = job->spec->standalone;
    }
    return own_launcher_begin(&attempt->launcher, job, pool, specs, &attempt->place, has_gpus, err);
}

static void run_workers(struct attempt *attempt)
{
    struct job *job = attempt->job;
    size_t count = attempt->place.workers;
    /* With no coordinator a record's source is its tap. */
    for (uint32_t i = 0; i < 2 * count; i++) {
        attempt->taps[i] = (struct tap){
            .spool = job->spool,
            .file = job->log_place.stem ? &attempt->file : NULL,
            .source = (int32_t)(job->spec->standalone ? i : attempt->place.first_rank + i / 2),
            .mask = {.secrets = job->spec->masked, .secret_count = job->spec->n_masked},
            .on_text = on_text,
            .context = attempt,
        };
    }
    struct process_set_hooks hooks = {attempt,
                                      on_started,
                                      on_output,
                                      on_ended,
                                      on_tick,
                                      job->task_wakeup.read_fd,
                                      .output_may_wait = !job->spec->standalone,
                                      .signalled = on_signalled};
    if (job->log_place.stem)
        log_file_open(&attempt->file, job->log_place, job->spec->log_limit, job->spool);
    process_set_run(attempt->workers, count, &hooks);
    for (size_t i = 0; i < 2 * count; i++)
        tap_close(&attempt->taps[i]);
    job_run_then(job, &attempt->shared, job->log_place.stem ? &attempt->file : NULL);
    if (job->log_place.stem)
        log_file_close(&attempt->file);
}

static int open_store(const struct attempt *attempt, struct horovod_store **store,
                      struct dt_err *err)
{
    const struct job *job = attempt->job;
    if (job->position || job->spec->framework != DT__FRAMEWORK__FRAMEWORK_HOROVOD)
        return 0;
    if (!(*store = horovod_store_open(job->spec, &attempt->place, err)))
        return -1;
    mesh_admit_listener(job->mesh, horovod_store_listener(*store));
    return 0;
}

static int make_ready(struct attempt *attempt, const struct local_node_view *view,
                      struct strings resume_args, struct pool *pool, struct dt_err *err)
{
    struct job *job = attempt->job;
    const struct placement *place = &attempt->place;
    struct process_spec *shared = &attempt->shared;
    if (contract_command(pool, job->spec, &shared->env, shared->folder, &shared->argv, err) < 0 ||
        mesh_begin_round(job->mesh, place->attempt, place->mesh, pool, &shared->env, err) < 0 ||
        job_begin_low_traffic(job, pool, &shared->env, err) < 0)
        return -1;
    strings_add_all(pool, &shared->argv, resume_args.items, resume_args.count);
    return describe_workers(attempt, view->gpus.count, pool, err);
}

void job_run_attempt(struct job *job)
{
    AUTO(pool_free) struct pool pool = {0};
    struct attempt attempt = {.job = job, .place = read_placement(job, &pool)};
    struct placement *place = &attempt.place;
    struct process_spec *shared = &attempt.shared;
    struct local_node_view view =
        local_node_view(job->node, &pool, job->spec, ANY_AGE, clock_after(SECONDS(2)));
    place->interface = place->mesh ? NULL : interfaces_towards(&pool, place->master_address);
    attempt.taps = POOL_NEW(&pool, struct tap, (size_t)2 * place->workers);
    shared->folder = job->node->workspace.path;
    shared->env = view.env;

    struct dt_err err;
    struct strings resume_args = {0};
    AUTO(horovod_store_close) struct horovod_store *store = NULL;
    bool is_fit = !job->checkpoints || !job->position || !job_spec_is_barrier_only(job->spec) ||
                  checkpoints_imitate_lead(job->checkpoints, place->attempt, &err) == 0;
    if (is_fit && job->checkpoints &&
        !checkpoints_begin(job->checkpoints, place->attempt, &pool, &shared->env, &resume_args)) {
        struct failure failure = {DT__FAILURE_KIND__FAILURE_INTERRUPTED, place->attempt,
                                  job->member.node, .at = clock_ms(),
                                  .detail = "its checkpoint was not ready"};
        job_post(job, (struct member_event){.kind = MEMBER_FAILED, .failure = &failure});
    } else if (is_fit && make_ready(&attempt, &view, resume_args, &pool, &err) == 0 &&
               open_store(&attempt, &store, &err) == 0) {
        mesh_offer_ear(job->mesh, job_hear_worker, job);
        attempt.xids =
            xid_watch_start(job->node, &view, job->spool, place->attempt == 1, place->workers);
        run_workers(&attempt);
        xid_watch_stop(attempt.xids);
        job_end_low_traffic(job);
    } else {
        for (size_t i = 0; i < place->workers; i++)
            record_ending(&attempt, i, (struct ending){NEVER_STARTED, ENOENT, false}, err.msg);
    }
    mesh_end_round(job->mesh);
    monitor_lock(&job->lock);
    job_add_sample(job); /* the last figures may have come too soon after others */
    monitor_unlock(&job->lock);
    job_post(job, (struct member_event){.kind = MEMBER_IDLE});
}
