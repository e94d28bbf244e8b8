/* Waiting for saves to be committed and copied. No wait ends while bytes are moving. */
#include "agent/checkpoint/internal.h"

#define LOOK_MS 100
#define COMMIT_STALL_MS MINUTES(30)
#define STALL_MS SECONDS(90)
#define HAND_OVER_STALL_MS SECONDS(10)
#define REDIAL_MS SECONDS(1) /* for a link to the lead that has only broken */

/* With the lock held. */
static bool has_stalled(const struct checkpoints *checkpoints, int64_t began_at, int64_t limit_ms)
{
    return !checkpoints->is_copying_aside &&
           clock_ms() - MAX(began_at, checkpoints->copied_at) > limit_ms;
}

int checkpoints_commit(struct checkpoints *checkpoints, struct dt_err *err)
{
    HOLD(&checkpoints->lock);
    if (!checkpoints->member_count)
        return dt_fail(err, DT_ESTATE, NULL,
                       "without DTRAIN_TOKEN, only the first node can commit");
    uint32_t wish = ++checkpoints->wishes, attempt = checkpoints->attempt;
    checkpoints_wake(checkpoints);
    for (int64_t began_at = clock_ms(); checkpoints->order->wishes_met < wish;) {
        if (checkpoints->closed || checkpoints->attempt != attempt ||
            checkpoints->workers.any_failed || !checkpoints->workers.busy)
            return dt_fail(err, DT_ESTATE, NULL, "the attempt ended first");
        if (has_stalled(checkpoints, began_at, COMMIT_STALL_MS))
            return dt_fail(err, DT_ETIMEOUT, NULL,
                           "not within 30m: some node's files are never at rest");
        monitor_wait(&checkpoints->lock, clock_after(LOOK_MS));
    }
    const char *refusal =
        *checkpoints->order->refusal ? checkpoints->order->refusal : checkpoints->unsaved;
    return *refusal ? dt_fail(err, DT_EFAILED, NULL, "%s", refusal) : 0;
}

static bool is_handed_over(const struct checkpoints *checkpoints)
{
    const Dt__CheckpointOrder *order = checkpoints->order;
    return order->restore_for &&
           (order->held_elsewhere || !order->fetch || checkpoints->member_count == 1);
}

void checkpoints_hand_over(struct checkpoints *checkpoints, int64_t deadline)
{
    HOLD(&checkpoints->lock);
    int64_t lead_awaited_until = clock_after(REDIAL_MS);
    while (!is_handed_over(checkpoints) &&
           (clock_left(deadline) || !has_stalled(checkpoints, 0, HAND_OVER_STALL_MS))) {
        if (!checkpoints->lead_has_gone)
            lead_awaited_until = clock_after(REDIAL_MS);
        /* Members take a version only at the lead's word. */
        if (checkpoints->planner ? planner_is_deserted(checkpoints->planner, clock_ms())
                                 : !clock_left(lead_awaited_until))
            return;
        monitor_wait(&checkpoints->lock, clock_after(LOOK_MS));
    }
}

static bool is_unsettled(const struct checkpoints *checkpoints)
{
    return checkpoints->attempt && checkpoints->member_count && !checkpoints->lead_has_gone &&
           !checkpoints->closed && !checkpoints->order->may_leave;
}

void checkpoints_see_through(struct checkpoints *checkpoints, struct cancellation cancellation)
{
    HOLD(&checkpoints->lock);
    int64_t began_at = clock_ms();
    while ((is_unsettled(checkpoints) ||
            (checkpoints->attempt && checkpoints_is_storing(checkpoints))) &&
           !cancellation_is_due(cancellation) && !has_stalled(checkpoints, began_at, STALL_MS))
        monitor_wait(&checkpoints->lock, clock_after(LOOK_MS));
}

static bool awaits_verdict(const struct checkpoints *checkpoints)
{
    const struct snapshot *last = &checkpoints->snapshots[MAX(checkpoints->snapshot_count, 1) - 1];
    bool is_judged = last->final && checkpoints->order->judged_snapshot >= last->id;
    return checkpoints->planner && is_unsettled(checkpoints) && !is_judged &&
           !has_stalled(checkpoints, checkpoints->changed_at, STALL_MS);
}

bool checkpoints_await_verdict(struct checkpoints *checkpoints, int64_t deadline)
{
    HOLD(&checkpoints->lock);
    while (awaits_verdict(checkpoints) && clock_left(deadline))
        monitor_wait(&checkpoints->lock, deadline);
    return !awaits_verdict(checkpoints);
}

/* The verdict on the last state has come, and the record does not say so yet. */
static bool awaits_record(const struct checkpoints *checkpoints)
{
    const struct snapshot *last = &checkpoints->snapshots[MAX(checkpoints->snapshot_count, 1) - 1];
    return last->final && checkpoints->order->judged_snapshot >= last->id && !checkpoints->closed &&
           checkpoints->recorded_snapshot != last->id && !checkpoints->is_restoring;
}

void checkpoints_conclude(struct checkpoints *checkpoints, int64_t deadline)
{
    HOLD(&checkpoints->lock);
    int64_t began_at = clock_ms();
    while ((is_unsettled(checkpoints) || awaits_record(checkpoints) || checkpoints->is_placing) &&
           clock_left(deadline) && !has_stalled(checkpoints, began_at, STALL_MS))
        monitor_wait(&checkpoints->lock, MIN(deadline, clock_after(LOOK_MS)));
}

void checkpoints_await_restore(struct checkpoints *checkpoints, struct cancellation cancellation)
{
    HOLD(&checkpoints->lock);
    int64_t began_at = clock_ms();
    while (checkpoints->is_placing && !cancellation_is_due(cancellation) &&
           !has_stalled(checkpoints, began_at, STALL_MS))
        monitor_wait(&checkpoints->lock, clock_after(LOOK_MS));
}
