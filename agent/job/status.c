#include "agent/job/internal.h"

#include "agent/group/failure.h"
#include "agent/group/wire.h"

#define FIRST_CONTACT_MS SECONDS(15) /* finding a route takes time, which is not silence */

static char *worker_state_name(const struct job *job, const struct worker_state *worker)
{
    if (worker->exit_code < 0)
        return job->member.stopping ? "stopping" : "running";
    if (worker->was_stopped)
        return "stopped";
    return worker->exit_code ? "failed" : "succeeded";
}

void job_describe_workers(const struct job *job, struct pool *pool, Dt__Worker ***workers,
                          size_t *count)
{
    for (size_t i = 0; i < job->worker_count; i++) {
        const struct worker_state *state = &job->workers[i];
        Dt__Worker *worker = NEW_MESSAGE(pool, worker);
        worker->rank = state->rank;
        worker->local_rank = (uint32_t)i;
        worker->attempt = state->attempt;
        worker->pid = state->pid;
        worker->state = worker_state_name(job, state);
        worker->exit_code = state->exit_code;
        worker->log_age_ms = state->output_at ? clock_ms() - state->output_at : -1;
        worker->last_line = pool_string(pool, state->last_line);
        POOL_APPEND(pool, *workers, *count, worker);
    }
}

static void describe_cause(const struct job *job, struct pool *pool, Dt__JobStatus *status)
{
    const struct failure *cause = member_cause(&job->member);
    status->cause = failure_to_wire(pool, cause, clock_ms());
    if (status->cause) {
        status->cause->summary = failure_summary(pool, cause);
        if (!failure_has_output(cause))
            status->cause->detail = "";
    }
    if (status->state == DT__JOB_STATE__JOB_FAILED)
        status->exit_code = failure_exit_code(cause);
    if (status->state == DT__JOB_STATE__JOB_STOPPED)
        status->exit_code = 1;
}

/* What a supervisor goes by. */
static void describe_standing(const struct job *job, struct pool *pool, Dt__JobStatus *status)
{
    const struct member *member = &job->member;
    int64_t now = clock_ms();
    status->run_id = pool_string(pool, job_run_id(job->spec));
    for (size_t i = 0; i < job->spec->n_members; i++)
        POOL_APPEND(pool, status->member_machines, status->n_member_machines,
                    pool_string(pool, job->spec->members[i]->machine));
    status->awaits_successor = job->awaits_successor;
    status->standby = job->spec->standby;
    status->prepared = member->report.prepared;
    status->leaving = member->report.leaving;
    status->own_fault = pool_string(pool, job->own_fault);
    status->forgiven = job->position ? member->order.forgiven : job->lead.order.forgiven;
    status->highest_attempt = member->report.attempt;
    status->lead_silent_ms =
        MAX(now - (job->has_heard_lead ? member->heard_at : job->began_at + FIRST_CONTACT_MS), 0);
    for (size_t i = 0; job->position == 0 && i < job->lead.member_count; i++) {
        const struct member_state *other = &job->lead.members[i];
        int64_t heard_at = other->heard ? other->heard_at : job->began_at + FIRST_CONTACT_MS;
        POOL_APPEND(pool, status->member_silent_ms, status->n_member_silent_ms,
                    MAX(now - heard_at, 0));
    }
    status->at_rest = job->position == 0 && lead_is_at_rest(&job->lead);
    if (job->checkpoints)
        checkpoints_describe(job->checkpoints, pool, status);
}

struct job_ties job_ties(struct job *job, struct pool *pool)
{
    HOLD(&job->lock);
    /* A lead in a later epoch takes the call, and only then turns it down. */
    struct job_ties ties = {.has_lead = job->lead_call && job->has_heard_lead &&
                                        clock_ms() - job->member.heard_at < 2 * HEARTBEAT_MS};
    if (job->position != 0 || job->spec->standby)
        return ties;
    ties.is_gathering = job->lead.order.kind == DT__ORDER_KIND__ORDER_GATHER;
    for (size_t i = 0; i < job->lead.member_count; i++) {
        const struct report *report = &job->lead.members[i].report;
        ties.any_has_finished |= report->succeeded && !ties.is_gathering;
        POOL_APPEND(pool, ties.members, ties.count,
                    ((struct member_tie){job->member_calls[i] != NULL, report->leaving}));
    }
    return ties;
}

struct job_condition job_condition(struct job *job)
{
    HOLD(&job->lock);
    Dt__JobState state = member_job_state(&job->member);
    bool has_workers = job->member.report.busy && job->member.report.prepared;
    return (struct job_condition){
        .id = job->spec->id,
        .policy = job->spec->policy,
        .over = job_state_is_final(state),
        .failed = state == DT__JOB_STATE__JOB_FAILED,
        .has_run = !job->spec->standby,
        .active_at =
            has_workers || state == DT__JOB_STATE__JOB_RUNNING ? clock_ms() : job_worked_at(job),
    };
}

Dt__JobStatus *job_status(struct job *job, struct pool *pool)
{
    const Dt__JobSpec *spec = job->spec;
    Dt__JobStatus *status = NEW_MESSAGE(pool, job_status);
    status->id = pool_string(pool, spec->id);
    status->name = pool_string(pool, spec->name);
    status->max_restarts = spec->max_restarts;
    status->grace_ms = spec->grace_ms;
    status->cluster_size = spec->cluster_size;
    status->epoch = message_copy(pool, spec->epoch);
    for (size_t i = 0; i < spec->n_members; i++)
        POOL_APPEND(pool, status->member_ids, status->n_member_ids,
                    pool_string(pool, spec->members[i]->node_id));

    HOLD(&job->lock);
    status->state = member_job_state(&job->member);
    status->attempt = job->member.report.started;
    status->restarts = job->member.order.restarts;
    status->network = (char *)job_network_name(job);
    job_describe_workers(job, pool, &status->workers, &status->n_workers);
    status->progress = job_progress(job, pool);
    status->rounds = job_rounds(job, pool);
    status->network_cost = job_network_cost(job, pool);
    status->committed_age_ms =
        job->vitals.committed_at ? MAX(clock_ms() - job->vitals.committed_at, 1) : 0;
    if (job->position == 0 && job->task == TASK_ATTEMPT)
        status->unsaved_ms = clock_ms() - job->vitals.saved_at;
    status->save_every_ms = job->vitals.save_every_ms;
    status->budget = spec->policy ? spec->policy->budget : 0;
    status->is_notifying = job->news_sent < job->news_count;
    describe_cause(job, pool, status);
    describe_standing(job, pool, status);
    if (job->position == 0 && job->lead.order.kind == DT__ORDER_KIND__ORDER_GATHER) {
        AUTO(buf_free) struct buf missing = {0};
        lead_name_missing(&job->lead, clock_ms(), &missing);
        status->waiting_for = pool_string(pool, buf_text(&missing));
    }
    return status;
}
