/* Both ends of the Attend call, which joins each member to the lead. */
#include "agent/job/internal.h"

#include <errno.h>
#include <math.h>
#include <string.h>

#include "agent/group/command_print.h"
#include "agent/group/wire.h"
#include "common/text.h"
#include "lib/job/growth.h"

/* Longer than this without a heartbeat, and a new connection is likelier to work than the old. */
#define SILENCE_MS SECONDS(5)
#define FIRST_RETRY_MS 5
#define LONGEST_RETRY_MS 500
#define COMPLAIN_AFTER_MS SECONDS(10)
/* Until then a lead that does not answer is more likely late than cut off. */
#define FIRST_SEARCH_MS 700
#define LONGEST_SEARCH_PAUSE_MS SECONDS(8)

static void send_or_drop(struct rpc_call *call, const void *message)
{
    struct dt_err ignored;
    if (rpc_send_now(call, message, &ignored) < 0)
        call->link->ops->abort(call->link);
}

void job_send_report(struct job *job)
{
    if (!job->lead_call)
        return;
    AUTO(pool_free) struct pool pool = {0};
    Dt__Report *report =
        report_to_wire(&pool, &job->member.report, &job->member.failure, clock_ms());
    report->node_id = (char *)job->node->node_id;
    report->epoch = job->spec->epoch;
    report->free_port = job->free_port;
    report->round_trip_ms = mesh_longest_round_trip_ms(job->mesh) + 1;
    report->progress = job_own_progress(job, &pool);
    report->low_traffic = job->vitals.low_traffic.choice;
    report->round = job->vitals.low_traffic.highest_round;
    report->network_cost = job_network_cost(job, &pool);
    report->gpu_load = isnan(job->vitals.gpu_load) ? 0 : job->vitals.gpu_load + 1;
    if (job->spec->standalone) {
        report->life = job->life;
        report->command = job->spec->launcher->command;
        report->endpoints = job->spec->members[job->position]->endpoints;
        report->n_endpoints = job->spec->members[job->position]->n_endpoints;
    }
    send_or_drop(job->lead_call, report);
}

void job_send_order(struct job *job, size_t position)
{
    if (!job->member_calls[position])
        return;
    AUTO(pool_free) struct pool pool = {0};
    struct order order = lead_order_for(&job->lead, position);
    Dt__Order *wire = order_to_wire(&pool, &order, &job->lead.cause, clock_ms());
    wire->epoch = job->spec->epoch;
    wire->master_address = job->master_address.text;
    wire->master_port = job->master_port;
    wire->progress = job_progress(job, &pool);
    wire->round = job->vitals.low_traffic.highest_round;
    if (order.kind == DT__ORDER_KIND__ORDER_RUN)
        wire->cause = NULL; /* it would ride on every heartbeat */
    if (order.kind == DT__ORDER_KIND__ORDER_RUN &&
        job->lead.members[position].report.started < order.attempt) {
        wire->colleagues = job->colleagues;
        wire->n_colleagues = job->colleague_count;
    }
    send_or_drop(job->member_calls[position], wire);
}

static int check_epoch(const struct job *job, const Dt__Epoch *theirs, struct dt_err *err)
{
    if (epoch_compare(theirs, job->spec->epoch) != 0 || job->closed)
        return dt_fail(err, DT_ESTATE, NULL, "the other node is in another epoch");
    return 0;
}

/* Workers meet at the address at which other machines reach the lead. */
static void learn_master_address(struct job *job, int fd)
{
    struct address own = net_local_address(fd);
    bool from_elsewhere = !text_equal(own.text, net_peer_address(fd).text);
    if (job->lead.order.kind == DT__ORDER_KIND__ORDER_GATHER && !net_is_loopback(own.text) &&
        *own.text && (from_elsewhere || net_is_loopback(job->master_address.text)))
        job->master_address = own;
}

static int hear_member(struct job *job, struct rpc_call *call, const Dt__Report *wire,
                       size_t *position, struct dt_err *err)
{
    HOLD(&job->lock);
    if (check_epoch(job, wire->epoch, err) < 0)
        return -1;
    bool is_first = *position == 0;
    for (size_t i = 1; is_first && i < job->spec->n_members; i++)
        if (text_equal(job->spec->members[i]->node_id, wire->node_id))
            *position = i;
    if (*position == 0)
        return dt_fail(err, DT_EDENIED, NULL, "the caller is not a member of this job");
    if (is_first && job_check_command(job, wire->command, err) < 0) {
        *position = 0;
        return -1;
    }
    if (is_first) {
        lead_recognise(&job->lead, *position, wire->life, clock_ms());
        job_advance(job, (struct member_event){.kind = MEMBER_TICK});
        job->member_calls[*position] = call;
        job->reserved_until[*position] = 0;
        learn_master_address(job, call->link->fd);
        job->whereabouts[*position].address = net_peer_address(call->link->fd);
        if (job->spec->standalone)
            mesh_learn_endpoints(job->mesh, *position, wire->endpoints, wire->n_endpoints);
        job_send_order(job, *position);
    }
    job->whereabouts[*position].free_port = wire->free_port;
    job->vitals.standings[*position] = (struct standing){
        wire->progress ? wire->progress->step : NAN, wire->gpu_load > 0 ? wire->gpu_load - 1 : NAN};
    job_hear_progress(job, *position, wire->progress);
    job_hear_network_cost(job, *position, wire->network_cost);
    job_hear_low_traffic(job, job->spec->members[*position]->index, wire->low_traffic, wire->round);
    struct report report = report_from_wire(wire);
    struct failure failure;
    failure_from_wire(wire->failure, &failure, clock_ms());
    lead_hear(&job->lead, *position, &report, &failure, clock_ms());
    job_advance(job, (struct member_event){.kind = MEMBER_TICK});
    return 0;
}

int job_serve_member(struct job *job, struct rpc_call *call, struct dt_err *err)
{
    if (job->position != 0)
        return dt_fail(err, DT_ESTATE, NULL, "this node does not lead the job");
    size_t position = 0;
    call->patience_ms = SILENCE_MS;
    for (bool listening = true; listening;) {
        AUTO(pool_free) struct pool pool = {0};
        const Dt__Report *report = rpc_expect(call, &pool, err);
        listening = report && hear_member(job, call, report, &position, err) == 0;
    }
    HOLD(&job->lock);
    if (job->member_calls[position] == call)
        job->member_calls[position] = NULL;
    monitor_notify(&job->lock);
    return -1;
}

static bool needs_lead(struct job *job)
{
    HOLD(&job->lock);
    return !job->closed && member_needs_lead(&job->member, clock_ms());
}

static int hear_lead(struct job *job, const Dt__Order *wire, struct dt_err *err)
{
    HOLD(&job->lock);
    if (check_epoch(job, wire->epoch, err) < 0)
        return -1;
    job->has_heard_lead = true;
    if (job_keeps_after_lead(job) && !job->checkpoints)
        job_keep_checkpoints(job, job->spec->checkpoints);
    job_hear_progress(job, 0, wire->progress);
    job->vitals.low_traffic.highest_round = MAX(job->vitals.low_traffic.highest_round, wire->round);
    struct order order = order_from_wire(wire);
    struct failure cause = job->member.cause;
    if (order.kind != DT__ORDER_KIND__ORDER_RUN)
        failure_from_wire(wire->cause, &cause, clock_ms());
    if (order.attempt > job->member.report.started) {
        if (job_learn_colleagues(job, wire, err) < 0)
            return -1;
        text_copy(job->master_address.text, sizeof job->master_address.text, wire->master_address);
        job->master_port = wire->master_port;
    }
    job_advance(job, (struct member_event){MEMBER_ORDERED, &order, &cause, .workers = 0});
    return 0;
}

static void set_lead_call(struct job *job, struct rpc_call *call)
{
    HOLD(&job->lock);
    job->lead_call = call;
    job_send_report(job);
    monitor_notify(&job->lock);
}

/* Returns whether the lead was heard at all. */
static bool attend_once(struct job *job, enum dialling dialling, struct dt_err *err)
{
    AUTO(link_free)
    struct link *link = mesh_dial(job->mesh, 0, dialling, err);
    AUTO(rpc_call_free) struct rpc_call call = {0};
    if (!link || rpc_begin(&call, link, "Attend", NULL, NEVER, err) < 0)
        return false;
    call.patience_ms = SILENCE_MS;
    set_lead_call(job, &call);
    bool heard = false;
    while (needs_lead(job)) {
        AUTO(pool_free) struct pool pool = {0};
        const Dt__Order *order = rpc_expect(&call, &pool, err);
        if (!order || hear_lead(job, order, err) < 0)
            break;
        heard = true;
    }
    set_lead_call(job, NULL);
    return heard;
}

static void say_why_waiting(struct job *job, const struct dt_err *err, bool has_heard,
                            bool wrong_key)
{
    /* Nodes start in any order, so at first a refusal is no fault. */
    const char *refusal = has_heard ? NULL : strstr(err->msg, strerror(ECONNREFUSED));
    if (refusal)
        spool_note(job->spool, "waiting for the lead: %.*snothing listens there yet",
                   (int)(refusal - err->msg), err->msg);
    else
        spool_note(job->spool, "cannot reach the lead, and will keep trying: %s%s", err->msg,
                   wrong_key ? "; DTRAIN_TOKEN, --rdzv-id and --nnodes must be the same" : "");
}

void job_attend_lead(struct job *job)
{
    int64_t pause_ms = FIRST_RETRY_MS, lost_at = clock_ms(), search_at = lost_at + FIRST_SEARCH_MS;
    for (bool complained = false, has_heard = false; needs_lead(job);) {
        struct dt_err err = {0};
        bool search = job->spec->mesh && clock_left(search_at) == 0;
        if (attend_once(job, search ? ANY_ROUTE : KNOWN_ROUTES, &err)) {
            pause_ms = FIRST_RETRY_MS;
            lost_at = clock_ms();
            search_at = lost_at + FIRST_SEARCH_MS;
            complained = false;
            has_heard = true;
            continue;
        }
        int64_t lost_ms = clock_ms() - lost_at;
        if (search)
            search_at = clock_after(MIN(lost_ms / 2, LONGEST_SEARCH_PAUSE_MS));
        /* Under a coordinator, a lead has the last job's key until it is given this one. An
         * elastic job gets a new key with each change of members. */
        bool wrong_key =
            err.code == DT_EDENIED && job->spec->standalone && !job_spec_is_elastic(job->spec);
        bool is_turned_away = err.code == DT_EEXISTS && job->spec->standalone;
        if (!complained && is_turned_away)
            spool_note(job->spool, "turned away, and will keep trying: %s; " OTHER_COMMAND_ADVICE,
                       err.msg);
        complained |= is_turned_away;
        if (!complained && (wrong_key || lost_ms >= COMPLAIN_AFTER_MS) &&
            !job_state_is_final(job_state(job))) {
            say_why_waiting(job, &err, has_heard, wrong_key);
            complained = true;
        }
        wakeup_wait(&job->closed_wakeup, clock_after(pause_ms));
        pause_ms = MIN(pause_ms + pause_ms / 2, LONGEST_RETRY_MS);
    }
}
