/* A job's life: its making, its threads and its end. */
#include "agent/job/internal.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "agent/frameworks/frameworks.h"
#include "agent/host/interfaces.h"
#include "agent/logs/log_file.h"
#include "agent/logs/log_stream.h"
#include "agent/worker/process_set.h"
#include "common/text.h"
#include "lib/job/job_state.h"
#include "lib/job/trial.h"
#include "proto/stream_link.h"

#define VERDICT_LOOK_MS 500
#define HOLD_MS SECONDS(15) /* so that a supervisor that dies leaves nothing held */
#define HAND_OVER_MS SECONDS(30)

struct job *job_hold(struct job *job)
{
    HOLD(&job->lock);
    job->references++;
    return job;
}

void job_release(struct job **reference)
{
    struct job *job = *reference;
    *reference = NULL;
    if (!job)
        return;
    monitor_lock(&job->lock);
    bool last = --job->references == 0;
    monitor_notify(&job->lock);
    monitor_unlock(&job->lock);
    if (!last)
        return;
    if (job->checkpoints)
        checkpoints_close(job->checkpoints);
    if (job->mesh)
        mesh_close(job->mesh);
    mesh_release(&job->mesh);
    if (job->checkpoints)
        checkpoints_free(job->checkpoints);
    if (job->spool)
        spool_close(job->spool);
    job_free_vitals(job);
    wakeup_destroy(&job->task_wakeup);
    wakeup_destroy(&job->closed_wakeup);
    monitor_destroy(&job->lock);
    pool_free(&job->colleagues_pool);
    pool_free(&job->pool);
    free(job->workers);
    free(job);
}

struct job_task {
    struct job *job;
    void (*work)(struct job *);
};

static void *run_task(void *argument)
{
    struct job_task *task = argument;
    task->work(task->job);
    job_release(&task->job);
    free(task);
    return NULL;
}

void job_spawn(struct job *job, void (*work)(struct job *))
{
    struct job_task *task = xcalloc(1, sizeof *task);
    *task = (struct job_task){job, work};
    job->references++;
    pthread_detach(thread_start(run_task, task));
}

static void run_tasks(struct job *job)
{
    HOLD(&job->lock);
    while (job->task != TASK_NONE || !job->closed) {
        enum task task = job->task;
        if (task == TASK_NONE) {
            monitor_wait(&job->lock, NEVER);
            continue;
        }
        monitor_unlock(&job->lock);
        (task == TASK_PREPARE ? job_prepare : job_run_attempt)(job);
        monitor_lock(&job->lock);
    }
}

static void beat(struct job *job)
{
    while (!wakeup_wait(&job->closed_wakeup, clock_after(HEARTBEAT_MS))) {
        HOLD(&job->lock);
        job->member.report.idle_ms = clock_ms() - job_worked_at(job);
        /* A barrier waits for as long as a restore makes progress. */
        if (job->checkpoints && job->member.report.prepared && !job->member.report.busy)
            job->member.report.staged_bytes = checkpoints_copied_bytes(job->checkpoints);
        job_advance(job, (struct member_event){.kind = MEMBER_TICK});
        job_send_report(job);
        for (size_t i = 1; job->position == 0 && i < job->spec->n_members; i++)
            job_send_order(job, i);
    }
}

static int find_position(const Dt__JobSpec *spec, const char *node_id, struct dt_err *err)
{
    if (!text_is_name(spec->id, 64) || !*spec->name || strchr(spec->name, '/') || !spec->epoch ||
        spec->key.len != STREAM_KEY_BYTES || (!*spec->script && !spec->n_args) ||
        spec->n_members > JOB_NODE_LIMIT || spec->workers > JOB_WORKER_LIMIT ||
        spec->grace_ms < 0 || spec->barrier_timeout_ms <= 0 || spec->node_timeout_ms <= 0 ||
        spec->log_limit < MIB || spec->hang_timeout_ms < 0 ||
        (spec->sweep && !(spec->standby && sweep_is_sound(spec))) ||
        !checkpoint_settings_are_sound(spec))
        return dt_fail(err, DT_EINVAL, NULL, "the job's description is incomplete or out of range");
    for (size_t i = 0; i < spec->n_members; i++)
        if (text_equal(spec->members[i]->node_id, node_id))
            return (int)i;
    return dt_fail(err, DT_EINVAL, NULL, "this node is not a member of job %s", spec->id);
}

static struct job *job_new(struct local_node *node, const Dt__JobSpec *given, struct dt_err *err)
{
    int position = find_position(given, node->node_id, err);
    if (position < 0)
        return NULL;
    struct job *job = xcalloc(1, sizeof *job);
    struct pool *pool = &job->pool;
    const Dt__JobSpec *spec = job->spec = message_copy(pool, given);
    job->node = node;
    job->position = (size_t)position;
    job->references = 1;
    randombytes_buf(&job->life, sizeof job->life);
    job->began_at = job->worked_at = clock_ms();
    job->grace_ms = spec->grace_ms;
    job->free_port = spec->framework ? interfaces_free_port() : 0;
    job->folder = job_folder(pool, node->state_folder, spec->id);
    if (!spec->standalone)
        job->log_place = (struct log_place){path_join(pool, node->workspace.path, spec->name),
                                            node->state_folder};
    job->master_address = (struct address){"127.0.0.1"};
    monitor_init(&job->lock);
    wakeup_init(&job->task_wakeup);
    wakeup_init(&job->closed_wakeup);
    job_open_vitals(job);

    struct group_limits limits = {spec->max_restarts,
                                  spec->barrier_timeout_ms,
                                  spec->node_timeout_ms,
                                  spec->mesh,
                                  spec->hang_timeout_ms,
                                  spec->checkpoints,
                                  spec->checkpoints || spec->policy};
    member_init(&job->member, limits, spec->members[position]->index, clock_ms());
    if (position == 0) {
        struct member_state *members = POOL_NEW(pool, struct member_state, spec->n_members);
        for (size_t i = 0; i < spec->n_members; i++)
            members[i].node = spec->members[i]->index;
        lead_init(&job->lead, limits, members, spec->n_members, clock_ms());
        job->member_calls = POOL_NEW(pool, struct rpc_call *, spec->n_members);
        job->whereabouts = POOL_NEW(pool, struct whereabouts, spec->n_members);
        job->reserved_until = POOL_NEW(pool, int64_t, spec->n_members);
    }
    return job;
}

static void set_going(struct job *job)
{
    job->spool = spool_open(path_join(&job->pool, job->folder, "logs"), job->spec->log_limit);
    spool_begin_attempt(job->spool, job->member.report.started);
    if (job->was_cut_off) /* what it had yet to read from them has gone with it */
        spool_note(job->spool, "the agent was cut off, so the last lines of attempt %u may be lost",
                   job->member.report.started);
    job->mesh = mesh_new(job->node, job->spec, job->position, ROLE_MEMBER, job->spool);
    HOLD(&job->lock);
    if (job->spec->standby) {
        job->lead.held_until = NEVER;
        text_copy(job->lead.held_because, sizeof job->lead.held_because, "it is standing by");
    } else if (job->spec->checkpoints && !job_keeps_after_lead(job)) {
        job_keep_checkpoints(job, job->spec->checkpoints);
    }
    if (job->spec->hang_timeout_ms)
        job_spawn(job, job_watch_for_work);
    if (job->spec->mesh && !job->member.report.outcome)
        mesh_stand_by(job->mesh, NEVER);
    job_advance(job, (struct member_event){.kind = MEMBER_TICK});
    job_spawn(job, run_tasks);
    job_spawn(job, beat);
    if (!job->spec->standby)
        job_spawn(job, job_watch_vitals);
    if (job->position != 0)
        job_spawn(job, job_attend_lead);
}

/* Its new lead may be new to the job. */
static void carry_counts_over(struct job *job)
{
    const Dt__JobSpec *spec = job->spec;
    struct order *order = &job->lead.order;
    if (order->kind != DT__ORDER_KIND__ORDER_END)
        order->attempt = MAX(order->attempt, spec->least_attempt);
    order->restarts = MAX(order->restarts, spec->restarts);
    order->forgiven = MIN(MAX(order->forgiven, spec->forgiven), order->restarts);
}

struct job *job_reform(struct local_node *node, const Dt__JobSpec *spec, struct dt_err *err)
{
    struct job *job = job_new(node, spec, err);
    if (!job || job_save_spec(job, err) < 0) {
        job_release(&job);
        return NULL;
    }
    job_load_progress(job, true);
    struct report *report = &job->member.report; /* it may be the lead now, or no longer */
    report->workers = framework_count_processes(spec->framework, job->position, report->workers);
    carry_counts_over(job);
    set_going(job);
    return job;
}

struct job *job_start(struct local_node *node, const Dt__JobSpec *spec, struct dt_err *err)
{
    struct job *job = job_new(node, spec, err);
    if (!job || job_save_spec(job, err) < 0) {
        job_release(&job);
        return NULL;
    }
    if (!spec->standalone) {
        workspace_begin_job(&node->workspace);
        log_file_set_aside(job->log_place);
    }
    if (!spec->is_trial)
        spend_limit_begin(node->spend_limit, spec, true);
    carry_counts_over(job);
    set_going(job);
    return job;
}

struct job *job_resume(struct local_node *node, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__JobSpec *spec = job_load_spec(&pool, node->state_folder, err);
    struct job *job = spec ? job_new(node, spec, err) : NULL;
    if (job) {
        spend_limit_begin(node->spend_limit, spec, false);
        job_load_progress(job, false);
        carry_counts_over(job);
        set_going(job);
    }
    return job;
}

const Dt__JobSpec *job_spec(const struct job *job)
{
    return job->spec;
}

struct mesh *job_mesh(const struct job *job)
{
    return job->mesh;
}

struct spool *job_spool(const struct job *job)
{
    return job->spool;
}

Dt__JobState job_state(struct job *job)
{
    HOLD(&job->lock);
    return member_job_state(&job->member);
}

bool job_await_end(struct job *job, int64_t deadline)
{
    HOLD(&job->lock);
    while (!job_state_is_final(member_job_state(&job->member)) &&
           monitor_wait(&job->lock, deadline)) {
    }
    return job_state_is_final(member_job_state(&job->member));
}

void job_await_sole_owner(struct job *job)
{
    HOLD(&job->lock);
    while (job->references > 1)
        monitor_wait(&job->lock, NEVER);
}

void job_refuse(struct job *job, const char *why)
{
    HOLD(&job->lock);
    struct failure failure = {DT__FAILURE_KIND__FAILURE_EXEC, job->member.report.attempt,
                              job->member.node, .at = clock_ms()};
    text_copy(failure.detail, sizeof failure.detail, why);
    job_advance(job, (struct member_event){.kind = MEMBER_UNFIT, .failure = &failure});
}

int job_stop(struct job *job, int64_t grace_ms, const char *reason, int64_t deadline,
             struct dt_err *err)
{
    HOLD(&job->lock);
    if (*reason && !job->member.report.outcome)
        job_record(job, DT__EVENT_KIND__EVENT_MONEY, NULL, "stopping the job: %.200s", reason);
    if (grace_ms >= 0)
        job->grace_ms = grace_ms;
    job_advance(job, (struct member_event){.kind = MEMBER_STOP});
    job->task_grace = job->grace_ms; /* a stop already under way can be hurried */
    wakeup_raise(&job->task_wakeup);
    while (job->task != TASK_NONE)
        if (!monitor_wait(&job->lock, deadline))
            return dt_fail(err, DT_ESTATE, "`dtrain ps` to see them",
                           "the job's processes have not ended; one may be stuck in the kernel");
    return 0;
}

void job_await_successor(struct job *job)
{
    HOLD(&job->lock);
    job->awaits_successor = true;
}

void job_hold_back(struct job *job, const char *reason)
{
    HOLD(&job->lock);
    if (job->position != 0 || job->spec->standby)
        return;
    job->lead.held_until = *reason ? clock_after(HOLD_MS) : MIN(job->lead.held_until, clock_ms());
    text_copy(job->lead.held_because, sizeof job->lead.held_because, reason);
    job_advance(job, (struct member_event){.kind = MEMBER_TICK});
}

void job_give_notice(struct job *job, const char *why)
{
    HOLD(&job->lock);
    if (!job->member.report.leaving && !job_state_is_final(member_job_state(&job->member)))
        job_advance(job, (struct member_event){.kind = MEMBER_LEAVING, .blocked = why});
}

void job_ask_to_be_replaced(struct job *job, const char *fault)
{
    if (!job->member.report.leaving)
        text_copy(job->own_fault, sizeof job->own_fault, fault);
    job_advance(job, (struct member_event){.kind = MEMBER_LEAVING, .blocked = fault});
}

void job_take_leave(struct job *job)
{
    monitor_lock(&job->lock);
    bool is_running =
        job->checkpoints && member_job_state(&job->member) == DT__JOB_STATE__JOB_RUNNING;
    if (is_running)
        job_advance(job, (struct member_event){.kind = MEMBER_LEAVING,
                                               .blocked = "its machine is being shut down"});
    int64_t deadline = clock_after(job->grace_ms + HAND_OVER_MS);
    monitor_unlock(&job->lock);
    if (is_running)
        checkpoints_hand_over(job->checkpoints, deadline);
}

void job_close(struct job *job)
{
    if (job->checkpoints)
        checkpoints_close(job->checkpoints);
    HOLD(&job->lock);
    if (!job->closed)
        job_save_history(job);
    job->closed = true;
    job->task_grace = job->grace_ms;
    wakeup_raise(&job->task_wakeup);
    wakeup_raise(&job->closed_wakeup);
    monitor_notify(&job->lock);
    if (job->lead_call)
        job->lead_call->link->ops->abort(job->lead_call->link);
    int64_t deadline = clock_after(job->grace_ms + SECONDS(5));
    while (job->task != TASK_NONE && monitor_wait(&job->lock, deadline)) {
    }
    monitor_unlock(&job->lock); /* which a worker's news may be waiting for */
    mesh_close(job->mesh);
    monitor_lock(&job->lock);
    spool_wake(job->spool);
}

bool job_is_closed(struct job *job)
{
    HOLD(&job->lock);
    return job->closed;
}

static bool is_needed(const struct job *job)
{
    for (size_t i = 1; job->position == 0 && i < job->spec->n_members; i++)
        if (job->member_calls[i])
            return true;
    return job->lead_call;
}

void job_linger(struct job *job, int64_t deadline)
{
    monitor_lock(&job->lock);
    while (is_needed(job) && monitor_wait(&job->lock, deadline)) {
    }
    monitor_unlock(&job->lock);
    mesh_drain(job->mesh, deadline);
}

static int logs_are_over(void *context, Dt__LogUntil until)
{
    struct job *job = context;
    monitor_lock(&job->lock);
    bool is_reforming = job->closed && !job->member.report.outcome && job->task == TASK_NONE;
    bool has_ended = job_state_is_final(member_job_state(&job->member));
    bool has_started = job->member.report.started;
    struct checkpoints *checkpoints = job->checkpoints;
    monitor_unlock(&job->lock);
    if (is_reforming)
        return -1;
    if (until == DT__LOG_UNTIL__UNTIL_STARTED)
        return has_started || has_ended;
    /* The log has yet to say whether the last save is kept. */
    return has_ended &&
           (!checkpoints || checkpoints_await_verdict(checkpoints, clock_after(VERDICT_LOOK_MS)));
}

int job_serve_logs(struct job *job, struct rpc_call *call, const Dt__LogRequest *request,
                   struct dt_err *err)
{
    return log_stream_serve(call, request, job->spool, logs_are_over, job, err);
}

int64_t job_task_grace(struct job *job)
{
    HOLD(&job->lock);
    wakeup_clear(&job->task_wakeup);
    return clock_left(job->signalled_until) ? KEEP_GOING : job->task_grace;
}

void job_post(struct job *job, struct member_event event)
{
    HOLD(&job->lock);
    if (event.kind == MEMBER_PREPARED || event.kind == MEMBER_IDLE) {
        job->task = TASK_NONE;
        job->free_port = job->spec->framework ? interfaces_free_port() : 0;
        job->worked_at = clock_ms();
        monitor_notify(&job->lock);
    }
    job_advance(job, event);
}
