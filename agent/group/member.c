#include "agent/group/member.h"

#include <stdio.h>

#include "common/text.h"
#include "common/units.h"

void member_init(struct member *member, struct group_limits limits, uint32_t node, int64_t now)
{
    *member = (struct member){
        .limits = limits,
        .node = node,
        .report.attempt = 1,
        .order = {.kind = DT__ORDER_KIND__ORDER_GATHER, .attempt = 1},
        .heard_at = now,
    };
}

static void fail(struct member *member, Dt__FailureKind kind, const char *detail, int64_t now)
{
    member->failure = (struct failure){
        .kind = kind, .attempt = member->report.started, .node = member->node, .at = now};
    text_copy(member->failure.detail, sizeof member->failure.detail, detail);
}

static bool workers_are_running(const struct member *member)
{
    return member->report.busy && member->report.prepared;
}

void member_resume(struct member *member, int64_t now)
{
    if (workers_are_running(member) && (!member->failure.kind || member->failure.secondary))
        fail(member, DT__FAILURE_KIND__FAILURE_INTERRUPTED, "its agent was restarted", now);
    member->report.busy = member->report.leaving = member->probing = member->order.probe = false;
    member->order.kind = member->order.kind == DT__ORDER_KIND__ORDER_END
                             ? DT__ORDER_KIND__ORDER_END
                             : DT__ORDER_KIND__ORDER_GATHER; /* never act on a stored RUN */
}

static bool obey(struct member *member, const struct order *order, const struct failure *cause,
                 int64_t now)
{
    const struct order *known = &member->order;
    bool ends = order->kind == DT__ORDER_KIND__ORDER_END;
    if (known->kind == DT__ORDER_KIND__ORDER_END || (!ends && order->attempt < known->attempt))
        return false;
    member->heard_at = now;
    member->order.probe = order->probe;
    if (order->attempt == known->attempt && order->kind <= known->kind)
        return false;
    member->order = *order;
    member->cause = *cause;
    member->report.attempt = MAX(member->report.attempt, order->attempt);
    if (ends && !member->report.outcome)
        member->report.outcome = order->outcome;
    return true;
}

static bool take_failure(struct member *member, const struct failure *failure)
{
    if (member->stopping || !failure_outranks(failure, &member->failure))
        return false;
    member->failure = *failure;
    if (!member->report.prepared)
        member->report.outcome = DT__JOB_STATE__JOB_FAILED;
    return true;
}

/* Returns whether anything changed. */
static bool take_event(struct member *member, struct member_event event, int64_t now)
{
    struct report *report = &member->report;
    switch (event.kind) {
    case MEMBER_TICK:
        return false;
    case MEMBER_ORDERED:
        return obey(member, event.order, event.failure, now);
    case MEMBER_PREPARED:
        report->prepared = true;
        report->workers = event.workers;
        report->busy = member->stopping = false;
        return true;
    case MEMBER_FAILED:
        return take_failure(member, event.failure);
    case MEMBER_IDLE:
        report->succeeded = report->prepared && !member->stopping && !member->failure.kind;
        report->busy = member->stopping = false;
        return true;
    case MEMBER_STOP:
        if (report->outcome)
            return false;
        report->outcome = DT__JOB_STATE__JOB_STOPPED;
        return true;
    case MEMBER_FINISHED:
        if (report->outcome || member->stopping)
            return false;
        report->outcome = DT__JOB_STATE__JOB_SUCCEEDED;
        return true;
    case MEMBER_LEAVING:
        if (!report->leaving)
            fail(member, DT__FAILURE_KIND__FAILURE_INTERRUPTED, event.blocked, now);
        report->leaving = true;
        return true;
    case MEMBER_UNFIT:
        member->failure = *event.failure;
        report->outcome = report->outcome ? report->outcome : DT__JOB_STATE__JOB_FAILED;
        return true;
    case MEMBER_PROBED:
        report->reach = event.blocked ? DT__REACH__REACH_BLOCKED : DT__REACH__REACH_OPEN;
        text_copy(report->blocked, sizeof report->blocked, event.blocked ? event.blocked : "");
        return true;
    }
    return false;
}

static bool judge_silence(struct member *member, int64_t now)
{
    int64_t silence = now - member->heard_at;
    const struct group_limits *limits = &member->limits;
    bool give_up = silence >= limits->node_timeout_ms + limits->barrier_timeout_ms;
    bool pause =
        silence >= limits->node_timeout_ms && workers_are_running(member) && !member->stopping;
    if (member->report.outcome || (!give_up && !pause))
        return false;
    char why[96];
    snprintf(why, sizeof why, "node %u heard nothing from the lead for %s", member->node,
             format_duration(silence).text);
    if (give_up) {
        fail(member, DT__FAILURE_KIND__FAILURE_TIMEOUT, why, now);
        member->report.outcome = DT__JOB_STATE__JOB_FAILED;
    } else if (!member->failure.kind || member->failure.secondary) {
        fail(member, DT__FAILURE_KIND__FAILURE_INTERRUPTED, "it lost touch with the lead", now);
    }
    return true;
}

struct member_actions member_step(struct member *member, struct member_event event, int64_t now)
{
    struct report *report = &member->report;
    struct member_actions actions = {.changed = take_event(member, event, now)};
    bool abandoned = judge_silence(member, now);
    actions.changed |= abandoned;
    actions.probe = member->order.probe && !report->reach && !report->outcome && !member->probing;
    member->probing |= actions.probe;

    if (report->busy) {
        bool superseded = report->prepared && report->started < report->attempt;
        actions.stop = !member->stopping && (report->outcome || superseded || abandoned);
        member->stopping |= actions.stop;
    } else if (report->outcome) {
        return actions;
    } else if (!report->prepared) {
        report->busy = actions.prepare = actions.changed = true;
    } else if (member->order.kind == DT__ORDER_KIND__ORDER_RUN &&
               report->started < member->order.attempt) {
        report->started = member->order.attempt;
        report->succeeded = false;
        member->failure.kind = DT__FAILURE_KIND__FAILURE_NONE;
        report->busy = actions.start_workers = actions.changed = true;
    }
    return actions;
}

Dt__JobState member_job_state(const struct member *member)
{
    const struct report *report = &member->report;
    if (report->outcome)
        return report->busy ? DT__JOB_STATE__JOB_STOPPING : report->outcome;
    if (!report->prepared)
        return DT__JOB_STATE__JOB_PREPARING;
    if (report->started == 0)
        return DT__JOB_STATE__JOB_WAITING;
    bool healthy = report->started == report->attempt && !member->failure.kind;
    return healthy ? DT__JOB_STATE__JOB_RUNNING : DT__JOB_STATE__JOB_RESTARTING;
}

const struct failure *member_cause(const struct member *member)
{
    bool told = member->order.kind == DT__ORDER_KIND__ORDER_END &&
                member->order.outcome == member->report.outcome;
    bool left_alone = member->report.outcome == DT__JOB_STATE__JOB_FAILED && !told;
    return left_alone ? &member->failure : &member->cause;
}

bool member_needs_lead(const struct member *member, int64_t now)
{
    if (member->order.kind == DT__ORDER_KIND__ORDER_END)
        return false;
    return !member->report.outcome || now - member->heard_at < member->limits.barrier_timeout_ms;
}
