#include "agent/group/lead.h"

#include <stdio.h>

#include "common/text.h"
#include "common/units.h"

/* Two missed heartbeats: too long to count as present, too short to count as lost. */
#define QUIET_MS (HEARTBEAT_MS * 5 / 2)

enum {
    MOST_NAMED = 8
};

void lead_init(struct lead *lead, struct group_limits limits, struct member_state *members,
               size_t count, int64_t now)
{
    *lead = (struct lead){
        .limits = limits,
        .members = members,
        .member_count = count,
        .order = {.kind = DT__ORDER_KIND__ORDER_GATHER, .attempt = 1},
        .order_at = now,
    };
}

void lead_resume(struct lead *lead, const struct order *stored, const struct failure *cause)
{
    lead->order = *stored;
    lead->order.probe = false; /* not before it has heard from every member again */
    lead->cause = *cause;
    if (stored->kind != DT__ORDER_KIND__ORDER_RUN)
        return;
    lead->cause = (struct failure){
        .kind = DT__FAILURE_KIND__FAILURE_INTERRUPTED,
        .attempt = stored->attempt,
        .node = lead->members[0].node,
        .detail = "its agent was restarted",
    };
    lead->order.kind = DT__ORDER_KIND__ORDER_GATHER;
    lead->order.attempt++;
}

void lead_forgive(struct lead *lead)
{
    lead->order.forgiven = lead->order.restarts;
}

void lead_hear(struct lead *lead, size_t index, const struct report *report,
               const struct failure *failure, int64_t now)
{
    struct member_state *member = &lead->members[index];
    bool overtaken = report->attempt < member->report.attempt ||
                     report->started < member->report.started ||
                     (member->report.outcome && !report->outcome);
    if (overtaken)
        return;
    /* Nodes that share a home set up in turn, so each that is done is progress. */
    if (report->staged_bytes != member->report.staged_bytes ||
        (report->prepared && member->heard && !member->report.prepared))
        lead->staged_at = now;
    member->heard = true;
    member->heard_at = now;
    member->report = *report;
    bool current = report->outcome || (lead->order.kind == DT__ORDER_KIND__ORDER_RUN &&
                                       failure->attempt == lead->order.attempt);
    if (current &&
        (failure_outranks(failure, &lead->suspect) || (report->leaving && failure->kind)))
        lead->suspect = *failure;
}

static bool decide(struct lead *lead, Dt__OrderKind kind, int64_t now)
{
    lead->order.kind = kind;
    lead->order_at = now;
    if (lead->suspect.kind)
        lead->cause = lead->suspect;
    lead->suspect.kind = DT__FAILURE_KIND__FAILURE_NONE;
    return true;
}

static bool end(struct lead *lead, Dt__JobState outcome, int64_t now)
{
    lead->order.outcome = outcome;
    return decide(lead, DT__ORDER_KIND__ORDER_END, now);
}

static void suspect(struct lead *lead, Dt__FailureKind kind, uint32_t node, const char *detail,
                    int64_t now)
{
    lead->suspect =
        (struct failure){.kind = kind, .attempt = lead->order.attempt, .node = node, .at = now};
    text_copy(lead->suspect.detail, sizeof lead->suspect.detail, detail);
}

void lead_recognise(struct lead *lead, size_t index, uint64_t life, int64_t now)
{
    struct member_state *member = &lead->members[index];
    if (member->heard && member->life != life) {
        *member = (struct member_state){.node = member->node, .heard_at = now};
        if (lead->order.kind == DT__ORDER_KIND__ORDER_RUN)
            suspect(lead, DT__FAILURE_KIND__FAILURE_INTERRUPTED, member->node,
                    "its agent was restarted", now);
    }
    member->life = life;
}

const struct member_state *lead_blocked_member(const struct lead *lead)
{
    for (size_t i = 0; i < lead->member_count; i++)
        if (lead->members[i].report.reach == DT__REACH__REACH_BLOCKED)
            return &lead->members[i];
    return NULL;
}

static bool needs_probe(const struct lead *lead)
{
    Dt__MeshMode mode = lead->limits.mesh;
    return lead->member_count > 1 &&
           (mode == DT__MESH_MODE__MESH_AUTO || mode == DT__MESH_MODE__MESH_OFF);
}

/* NULL if the member has arrived. */
static const char *why_absent(const struct lead *lead, const struct member_state *member,
                              int64_t now)
{
    if (!member->heard)
        return "has not reached the lead";
    if (now - member->heard_at > QUIET_MS)
        return "has gone silent";
    if (member->report.leaving)
        return "has to be replaced";
    if (!member->report.prepared)
        return member->report.staged_bytes ? "is still staging its data" : "is still setting up";
    if (member->report.busy || member->report.attempt != lead->order.attempt)
        return "is still stopping its workers";
    if (lead->order.probe && !member->report.reach)
        return "is still probing the network";
    return NULL;
}

void lead_name_missing(const struct lead *lead, int64_t now, struct buf *out)
{
    size_t missing = 0;
    for (size_t i = 0; i < lead->member_count; i++) {
        const char *why = why_absent(lead, &lead->members[i], now);
        if (why && missing++ < MOST_NAMED)
            buf_printf(out, "%snode %u %s", missing > 1 ? ", " : "", lead->members[i].node, why);
    }
    if (missing > MOST_NAMED)
        buf_printf(out, ", and %zu more are missing", missing - MOST_NAMED);
    if (!missing && now < lead->held_until)
        buf_add_text(out, lead->held_because);
    else if (!missing && lead->limits.has_checkpoints)
        buf_add_text(out, "the checkpoint is being restored");
}

bool lead_is_at_rest(const struct lead *lead)
{
    for (size_t i = 0; i < lead->member_count; i++)
        if (lead->members[i].report.busy || lead->members[i].report.attempt != lead->order.attempt)
            return false;
    return lead->order.kind == DT__ORDER_KIND__ORDER_GATHER;
}

/* Every member has to act on it alike, so it is 0 unless all take part. */
static uint32_t longest_round_trip(const struct lead *lead)
{
    uint32_t longest = 0;
    for (size_t i = 1; i < lead->member_count; i++) {
        if (!lead->members[i].report.round_trip_ms)
            return 0;
        longest = MAX(longest, lead->members[i].report.round_trip_ms - 1);
    }
    return longest;
}

static bool release(struct lead *lead, int64_t now)
{
    lead->order.mesh = lead->member_count > 1 &&
                       (lead->limits.mesh == DT__MESH_MODE__MESH_ON || lead_blocked_member(lead));
    lead->order.round_trip_ms = longest_round_trip(lead);
    lead->order.world_size = 0;
    for (size_t i = 0; i < lead->member_count; i++) {
        lead->members[i].first_rank = lead->order.world_size;
        lead->order.world_size += lead->members[i].report.workers;
    }
    return decide(lead, DT__ORDER_KIND__ORDER_RUN, now);
}

/* A member that is not there yet could not be told from one that cannot be reached. One that is
 * blocked settles the question for all. */
static bool step_probing(struct lead *lead, int64_t now)
{
    const struct member_state *blocked = lead_blocked_member(lead);
    if (blocked && lead->limits.mesh == DT__MESH_MODE__MESH_OFF) {
        suspect(lead, DT__FAILURE_KIND__FAILURE_NETWORK, blocked->node, blocked->report.blocked,
                now);
        return end(lead, DT__JOB_STATE__JOB_FAILED, now);
    }
    bool probe = needs_probe(lead) && !blocked;
    for (size_t i = 0; i < lead->member_count; i++)
        probe = probe && lead->members[i].heard;
    bool changed = probe != lead->order.probe;
    lead->order.probe = probe;
    return changed;
}

static bool step_gathering(struct lead *lead, int64_t now)
{
    if (step_probing(lead, now))
        return true;
    bool all_arrived = now >= lead->held_until &&
                       (!lead->limits.has_checkpoints || lead->restored_for == lead->order.attempt);
    for (size_t i = 0; i < lead->member_count; i++) {
        const struct report *report = &lead->members[i].report;
        /* Only a lead that could not store its orders finds a member ahead of it. */
        uint32_t unused = MAX(report->attempt, report->started + 1);
        if (unused > lead->order.attempt) {
            lead->order.attempt = unused;
            return true;
        }
        all_arrived = all_arrived && !why_absent(lead, &lead->members[i], now);
    }
    if (all_arrived)
        return release(lead, now);
    int64_t moved_at = MAX(lead->order_at, lead->staged_at);
    if (now - MAX(moved_at, MIN(lead->held_until, now)) < lead->limits.barrier_timeout_ms)
        return false;
    AUTO(buf_free) struct buf why = {0};
    buf_printf(&why, "the barrier timed out after %s: ",
               format_duration(lead->limits.barrier_timeout_ms).text);
    lead_name_missing(lead, now, &why);
    suspect(lead, DT__FAILURE_KIND__FAILURE_TIMEOUT, lead->members[0].node, buf_text(&why), now);
    return end(lead, DT__JOB_STATE__JOB_FAILED, now);
}

static bool restart_or_fail(struct lead *lead, int64_t now)
{
    if (!failure_is_blameless(&lead->suspect)) {
        bool hopeless = lead->suspect.kind == DT__FAILURE_KIND__FAILURE_EXEC ||
                        lead->suspect.kind == DT__FAILURE_KIND__FAILURE_THEN ||
                        *lead->suspect.advice;
        if (hopeless || lead->order.restarts - lead->order.forgiven >= lead->limits.max_restarts)
            return end(lead, DT__JOB_STATE__JOB_FAILED, now);
        lead->order.restarts++;
    }
    lead->order.attempt++;
    return decide(lead, DT__ORDER_KIND__ORDER_GATHER, now);
}

static bool has_hung(const struct lead *lead, int64_t now)
{
    int64_t worked_at = lead->order_at;
    for (const struct member_state *member = lead->members;
         member < lead->members + lead->member_count; member++)
        if (member->report.started == lead->order.attempt)
            worked_at = MAX(worked_at, member->heard_at - member->report.idle_ms);
    return lead->limits.hang_timeout_ms && now - worked_at >= lead->limits.hang_timeout_ms;
}

static bool step_running(struct lead *lead, int64_t now)
{
    const struct member_state *quietest = NULL; /* of those that have work left */
    for (size_t i = 0; i < lead->member_count; i++) {
        const struct member_state *member = &lead->members[i];
        bool done = member->report.started == lead->order.attempt && member->report.succeeded;
        if (!done && (!quietest || member->heard_at < quietest->heard_at))
            quietest = member;
    }
    if (!quietest)
        return end(lead, DT__JOB_STATE__JOB_SUCCEEDED, now);
    if (now < lead->held_until)
        suspect(lead, DT__FAILURE_KIND__FAILURE_PAUSED, lead->members[0].node, lead->held_because,
                now);
    bool may_be_an_effect = lead->limits.may_be_preempted &&
                            !failure_is_blameless(&lead->suspect) && quietest != lead->members &&
                            quietest->heard_at < lead->suspect.at + HEARTBEAT_MS / 2;
    if (lead->suspect.kind && !lead->suspect.secondary && !may_be_an_effect)
        return restart_or_fail(lead, now);

    int64_t silence = now - quietest->heard_at;
    if (!lead->suspect.kind && silence <= QUIET_MS && has_hung(lead, now)) {
        suspect(lead, DT__FAILURE_KIND__FAILURE_HANG, lead->members[0].node,
                format_duration(lead->limits.hang_timeout_ms).text, now);
        return restart_or_fail(lead, now);
    }
    if (silence >= lead->limits.node_timeout_ms) {
        char why[64];
        snprintf(why, sizeof why, "it was silent for %s", format_duration(silence).text);
        suspect(lead, DT__FAILURE_KIND__FAILURE_INTERRUPTED, quietest->node, why, now);
        return restart_or_fail(lead, now);
    }
    /* While a node is quiet, its loss is the likeliest cause of the others' connection errors. */
    if (lead->suspect.kind && now - lead->suspect.at >= CAUSE_WAIT_MS && silence <= QUIET_MS)
        return restart_or_fail(lead, now);
    return false;
}

bool lead_step(struct lead *lead, int64_t now)
{
    if (lead->order.kind == DT__ORDER_KIND__ORDER_END)
        return false;
    for (size_t i = 0; i < lead->member_count; i++)
        if (lead->members[i].report.outcome)
            return end(lead, lead->members[i].report.outcome, now);
    return lead->order.kind == DT__ORDER_KIND__ORDER_GATHER ? step_gathering(lead, now)
                                                            : step_running(lead, now);
}

struct order lead_order_for(const struct lead *lead, size_t member)
{
    struct order order = lead->order;
    order.first_rank = lead->members[member].first_rank;
    return order;
}
