#include "agent/group/wire.h"

#include "common/text.h"

Dt__Failure *failure_to_wire(struct pool *pool, const struct failure *failure, int64_t now)
{
    if (!failure->kind)
        return NULL;
    Dt__Failure *wire = NEW_MESSAGE(pool, failure);
    wire->kind = failure->kind;
    wire->attempt = failure->attempt;
    wire->node = failure->node;
    wire->rank = failure->rank;
    wire->code = failure->code;
    wire->out_of_memory = failure->out_of_memory;
    wire->secondary = failure->secondary;
    wire->age_ms = now - failure->at;
    wire->detail = pool_string(pool, failure->detail);
    wire->advice = pool_string(pool, failure->advice);
    return wire;
}

void failure_from_wire(const Dt__Failure *wire, struct failure *failure, int64_t now)
{
    *failure = (struct failure){0};
    if (!wire)
        return;
    failure->kind = wire->kind;
    failure->attempt = wire->attempt;
    failure->node = wire->node;
    failure->rank = wire->rank;
    failure->code = wire->code;
    failure->out_of_memory = wire->out_of_memory;
    failure->secondary = wire->secondary;
    failure->at = now - MIN(MAX(wire->age_ms, 0), INT32_MAX);
    text_copy(failure->detail, sizeof failure->detail, wire->detail);
    text_copy(failure->advice, sizeof failure->advice, wire->advice);
}

Dt__Report *report_to_wire(struct pool *pool, const struct report *report,
                           const struct failure *failure, int64_t now)
{
    Dt__Report *wire = NEW_MESSAGE(pool, report);
    wire->attempt = report->attempt;
    wire->started = report->started;
    wire->prepared = report->prepared;
    wire->busy = report->busy;
    wire->succeeded = report->succeeded;
    wire->workers = report->workers;
    wire->outcome = report->outcome;
    wire->leaving = report->leaving;
    wire->idle_ms = report->idle_ms;
    wire->staged_bytes = report->staged_bytes;
    wire->reach = report->reach;
    wire->round_trip_ms = report->round_trip_ms;
    wire->blocked = pool_string(pool, report->blocked);
    wire->failure = failure_to_wire(pool, failure, now);
    return wire;
}

static Dt__JobState as_outcome(Dt__JobState state)
{
    return job_state_is_final(state) ? state : DT__JOB_STATE__JOB_FAILED;
}

struct report report_from_wire(const Dt__Report *wire)
{
    struct report report = {
        .attempt = wire->attempt,
        .started = wire->started,
        .prepared = wire->prepared,
        .busy = wire->busy,
        .succeeded = wire->succeeded,
        .workers = MIN(wire->workers, JOB_WORKER_LIMIT),
        .outcome = wire->outcome ? as_outcome(wire->outcome) : wire->outcome,
        .leaving = wire->leaving,
        .idle_ms = MIN(MAX(wire->idle_ms, 0), NEVER / 4),
        .staged_bytes = wire->staged_bytes,
        .reach = wire->reach,
        .round_trip_ms = wire->round_trip_ms,
    };
    text_copy(report.blocked, sizeof report.blocked, wire->blocked);
    return report;
}

Dt__Order *order_to_wire(struct pool *pool, const struct order *order, const struct failure *cause,
                         int64_t now)
{
    Dt__Order *wire = NEW_MESSAGE(pool, order);
    wire->kind = order->kind;
    wire->attempt = order->attempt;
    wire->restarts = order->restarts;
    wire->first_rank = order->first_rank;
    wire->world_size = order->world_size;
    wire->outcome = order->outcome;
    wire->forgiven = order->forgiven;
    wire->probe = order->probe;
    wire->mesh = order->mesh;
    wire->round_trip_ms = order->round_trip_ms;
    wire->cause = failure_to_wire(pool, cause, now);
    return wire;
}

struct order order_from_wire(const Dt__Order *wire)
{
    return (struct order){
        .kind = wire->kind,
        .attempt = wire->attempt,
        .restarts = wire->restarts,
        .first_rank = MIN(wire->first_rank, JOB_NODE_LIMIT * JOB_WORKER_LIMIT),
        .world_size = wire->world_size,
        .outcome = as_outcome(wire->outcome),
        .forgiven = MIN(wire->forgiven, wire->restarts),
        .probe = wire->probe,
        .mesh = wire->mesh,
        .round_trip_ms = wire->round_trip_ms,
    };
}
