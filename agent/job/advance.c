/* Carries out what the member and the lead decide. */
#include "agent/job/internal.h"

#include "agent/group/failure.h"
#include "agent/host/interfaces.h"
#include "agent/worker/process_set.h"
#include "common/text.h"
#include "lib/job/growth.h"

#define FIRST_REMINDER_MS SECONDS(3)
#define REMINDER_MS SECONDS(30)
#define LAST_CALLS_MS SECONDS(30) /* a member may need a call back to hear of the end */

void job_record(struct job *job, Dt__EventKind kind, const Dt__Event *details, const char *format,
                ...)
{
    AUTO(pool_free) struct pool pool = {0};
    va_list args;
    va_start(args, format);
    const char *text = pool_vprintf(&pool, format, args);
    va_end(args);
    if (kind != DT__EVENT_KIND__EVENT_ENDED)
        spool_note(job->spool, "%s", text);
    if (!job->spec->is_trial) /* the run's timeline has no room for a thousand trials' */
        spend_limit_note(job->node->spend_limit, kind, details, text);
}

void job_note_regrouping(struct job *job, Dt__EventKind kind, const char *text)
{
    HOLD(&job->lock);
    job_record(job, kind, NULL, "%s", text);
}

static void announce_attempt(struct job *job, const struct order *order)
{
    AUTO(pool_free) struct pool pool = {0};
    size_t nodes = job->spec->n_members;
    Dt__Event details = {.trained_ms = 0};
    const char *restored = job->checkpoints
                               ? checkpoints_restored(job->checkpoints, &pool, &details.trained_ms)
                               : NULL;
    if (!job->run_order.attempt || job->run_order.mesh != order->mesh)
        job_announce_network(job);
    job_record(job, DT__EVENT_KIND__EVENT_STARTED, &details,
               "attempt %u: starting %u worker%s on %zu node%s%s%s", order->attempt,
               order->world_size, text_plural(order->world_size), nodes, text_plural(nodes),
               restored ? ", from checkpoint " : "", restored ? restored : "");
}

static void begin_task(struct job *job, enum task task)
{
    job->task = task;
    job->task_grace = KEEP_GOING;
}

static void begin_attempt(struct job *job)
{
    const struct order *order = &job->member.order;
    spool_begin_attempt(job->spool, order->attempt);
    if (job->position == 0)
        announce_attempt(job, order);
    if (!order->mesh && !job->checkpoints)
        mesh_stand_by(job->mesh, 0);
    job->worked_at = job->vitals.saved_at = clock_ms();
    job->member.report.idle_ms = 0;
    job_begin_vitals(job);
    job->has_stepped = false;
    job->workers_began_ns = file_clock_ns();
    job->run_order = *order;
    job->worker_count = job->member.report.workers;
    job->workers = xrealloc(job->workers, job->worker_count * sizeof *job->workers);
    for (uint32_t i = 0; i < job->worker_count; i++)
        job->workers[i] = (struct worker_state){
            .rank = order->first_rank + i, .attempt = order->attempt, .exit_code = -1};
    begin_task(job, TASK_ATTEMPT);
}

static void step_member(struct job *job, struct member_event event)
{
    bool had_ended = job->member.report.outcome;
    struct member_actions actions = member_step(&job->member, event, clock_ms());
    if (!had_ended && job->member.report.outcome)
        mesh_stand_by(job->mesh, clock_after(LAST_CALLS_MS));
    bool is_over = job->member.report.outcome && !job->member.report.busy;
    if (is_over && !job->has_released_files && !job->spec->standalone) {
        job->has_released_files = true;
        job_spawn(job, job_release_earlier_files);
    }
    if (actions.probe)
        job_spawn(job, job_probe);
    if (actions.prepare)
        begin_task(job, TASK_PREPARE);
    if (actions.start_workers)
        begin_attempt(job);
    if (job->checkpoints)
        job_tell_checkpoints(job);
    if (actions.stop) {
        if (job->member.cause.kind == DT__FAILURE_KIND__FAILURE_HANG &&
            job->member.cause.attempt == job->member.report.started)
            job_examine_hung_workers(job);
        job->task_grace = job->grace_ms;
        wakeup_raise(&job->task_wakeup);
    }
    if (actions.changed) {
        job_save_progress(job);
        job_send_report(job);
        monitor_notify(&job->lock);
        spool_wake(job->spool);
    }
}

static void note_outcome(struct job *job)
{
    AUTO(pool_free) struct pool pool = {0};
    const struct lead *lead = &job->lead;
    const char *cause = failure_summary(&pool, &lead->cause);
    Dt__Event details = {.earlier_ms = lead->cause.kind == DT__FAILURE_KIND__FAILURE_HANG
                                           ? lead->limits.hang_timeout_ms
                                           : clock_ms() - lead->cause.at};
    Dt__EventKind kind = DT__EVENT_KIND__EVENT_INTERRUPTED;
    if (lead->order.kind == DT__ORDER_KIND__ORDER_END) {
        bool failed = lead->order.outcome == DT__JOB_STATE__JOB_FAILED;
        const char *outcome = job_state_name(lead->order.outcome);
        const char *text = pool_printf(&pool, "job %s %s%s%s", job->spec->id, outcome,
                                       failed ? ": " : "", failed ? cause : "");
        job_record(job, DT__EVENT_KIND__EVENT_ENDED, NULL, "%s", text);
        job_notify(job, outcome, text);
    } else if (lead->cause.kind == DT__FAILURE_KIND__FAILURE_INTERRUPTED) {
        bool may_regroup = policy_is_elastic(job->spec->policy) || job_spec_is_elastic(job->spec);
        job_record(job, kind, &details, "%s; the job starts again when %s", cause,
                   may_regroup ? "it has enough nodes" : "every node is back");
        if (!spend_limit_is_supervised(job->node->spend_limit)) /* which knows better, and tells */
            job_notify(job, "lost", cause);
    } else if (lead->cause.kind == DT__FAILURE_KIND__FAILURE_PAUSED) {
        job_record(job, kind, &details, "pausing the job: %s", cause);
    } else if (lead->cause.kind) {
        job_record(job, kind, &details, "%s; restart %u of %u", cause,
                   lead->order.restarts - lead->order.forgiven, lead->limits.max_restarts);
    }
}

static void announce_order(struct job *job)
{
    const struct order *order = &job->lead.order;
    if (order->kind == DT__ORDER_KIND__ORDER_RUN) {
        job->master_port = interfaces_free_port();
        job_list_colleagues(job);
    }
    bool was_running = job->announced_run && order->kind == DT__ORDER_KIND__ORDER_GATHER;
    if (was_running || (order->kind == DT__ORDER_KIND__ORDER_END && !job->spec->standby))
        note_outcome(job);
    job->announced_run = order->kind == DT__ORDER_KIND__ORDER_RUN;
    job->remind_at = 0;
    job_save_progress(job);
    for (size_t i = 1; i < job->spec->n_members; i++)
        job_send_order(job, i);
}

static void remind_of_missing(struct job *job)
{
    int64_t due = job->remind_at ? job->remind_at : job->lead.order_at + FIRST_REMINDER_MS;
    if (job->lead.order.kind != DT__ORDER_KIND__ORDER_GATHER || clock_ms() < due ||
        clock_left(job->lead.held_until))
        return;
    AUTO(buf_free) struct buf missing = {0};
    lead_name_missing(&job->lead, clock_ms(), &missing);
    spool_note(job->spool, "waiting at the barrier: %s", buf_text(&missing));
    job->remind_at = clock_after(REMINDER_MS);
}

/* The lead and its own member talk directly, until neither has more to say. */
static void step_lead(struct job *job)
{
    for (bool decided = true; decided;) {
        struct order order = lead_order_for(&job->lead, 0);
        step_member(job,
                    (struct member_event){MEMBER_ORDERED, &order, &job->lead.cause, .workers = 0});
        lead_hear(&job->lead, 0, &job->member.report, &job->member.failure, clock_ms());
        decided = lead_step(&job->lead, clock_ms());
        if (decided)
            announce_order(job);
    }
    remind_of_missing(job);
}

void job_advance(struct job *job, struct member_event event)
{
    if (job->closed)
        return;
    step_member(job, event);
    if (job->position == 0)
        step_lead(job);
}
