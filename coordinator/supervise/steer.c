/* A machine's two threads: one steers it and hears how it stands, the other takes its log. */
#include "coordinator/supervise/internal.h"

#include "common/text.h"
#include "coordinator/logs/archive.h"
#include "coordinator/supervise/trials.h"
#include "lib/job/job_state.h"

#define CALM_MS 500
#define HURRIED_MS 50 /* just after something has changed */
#define HURRY_FOR_MS SECONDS(5)
#define STEER_TIMEOUT_MS SECONDS(5)
#define LOG_SILENCE_MS SECONDS(8)
#define FIRST_RETRY_MS 100
#define LONGEST_RETRY_MS SECONDS(3)

static Dt__Steering *make_steering(struct node_session *session, struct pool *pool, size_t *events)
{
    struct supervisor *supervisor = session->supervisor;
    HOLD(&supervisor->lock);
    Dt__Steering steering = DT__STEERING__INIT;
    Dt__BudgetShare share = budget_share_for(&session->machine, &session->facts);
    steering.run_id = supervisor->task.spec->policy->run_id;
    steering.supervisor = supervisor->id;
    steering.epoch = supervisor->epoch;
    steering.resign = supervisor->closing;
    steering.hold = supervisor->plan.hold ? (char *)supervisor->plan.hold : "";
    steering.share = supervisor->plan.leads && session->is_planned ? &share : NULL;
    steering.ledger = ledger_extract(&supervisor->ledger, session->events_sent, pool);
    steering.events_known = (uint32_t)session->events_known;
    session->renewals_sending = session_job(session) ? supervisor->renewals : 0;
    steering.store = session->renewals_sending > session->renewals_sent ? supervisor->access : NULL;
    steering.checkpoints =
        session_keeps_nothing(session) ? supervisor->task.spec->checkpoints : NULL;
    steering.on_laptop = version_if_set(pool, &supervisor->world.on_laptop);
    steering.deal = supervisor->trials ? trials_deal(session, pool) : NULL;
    steering.roster = roster_news_for(session, pool);
    *events = supervisor->ledger.pages->n_events;
    return message_copy(pool, &steering);
}

static bool stands_alike(const Dt__NodeStatus *left, const Dt__NodeStatus *right)
{
    const Dt__JobStatus *was = left ? left->job : NULL, *is = right->job;
    if (!was || !is)
        return left && !was && !is;
    bool has_same_hand =
        !was->hand || !is->hand ||
        (was->hand->n_waiting == is->hand->n_waiting && was->hand->n_ended == is->hand->n_ended);
    return has_same_hand && was->state == is->state && was->at_rest == is->at_rest &&
           epoch_compare(was->epoch, is->epoch) == 0;
}

/* Returns whether anything has changed. */
static bool take_reply(struct node_session *session, const struct node *node,
                       const Dt__SteerReply *reply, size_t events)
{
    struct supervisor *supervisor = session->supervisor;
    HOLD(&supervisor->lock);
    bool changed = !stands_alike(session->status, reply->status) || session->facts.is_broken;
    bool same_run =
        reply->ledger && text_equal(reply->ledger->run_id, supervisor->ledger.pages->run_id);
    pool_free(&session->status_pool);
    session->status = message_copy(&session->status_pool, reply->status);
    session->route = message_copy(&session->status_pool, node->route);
    session->renewals_sent = session->renewals_sending;
    session->facts.heard_at = clock_ms();
    session->facts.is_broken = false;
    session->has_outlived_mark |= session->machine.idle_job != NULL;
    session->facts.has_lease = reply->has_lease;
    session->facts.known_limit = reply->limit;
    session->roster_stamp = reply->roster;
    session->facts.has_roster = reply->roster;
    session->can_release = reply->can_release;
    /* A node that was stopped may have lost its last events. */
    bool went_back = reply->event_count < session->events_known;
    session->events_sent = same_run && !went_back ? events : 0;
    session->events_known = same_run && !went_back ? reply->event_count : 0;
    listing_accrue_bills(supervisor);
    ledger_merge(&supervisor->ledger, reply->ledger);
    if (supervisor->trials)
        trials_hear(session);
    if (session_job(session) && !session->is_logging && !supervisor->closing) {
        session->is_logging = true;
        supervisor_spawn(supervisor, collect_log, session);
    }
    supervisor_wake(supervisor);
    return changed;
}

static void take_failure(struct node_session *session, const struct dt_err *err)
{
    HOLD(&session->supervisor->lock);
    session->facts.is_broken = true;
    session->refuses_key = err->code == DT_EDENIED;
    session->trouble = *err;
    if (err->code == DT_EUNSUPPORTED)
        session_set_unfit(session, BLAME_JOB, err->msg);
    supervisor_wake(session->supervisor);
}

static int steer_once(struct node_session *session, struct node *node, bool *changed,
                      struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct link *link = node_link(node, err);
    size_t events;
    const Dt__SteerReply *reply =
        link ? rpc_unary(link, "Steer", make_steering(session, &pool, &events), &pool,
                         clock_after(STEER_TIMEOUT_MS), err)
             : NULL;
    if (!reply || node_check_status(reply->status, err) < 0)
        return -1;
    *changed = take_reply(session, node, reply, events);
    return 0;
}

static uint64_t directives_of(struct supervisor *supervisor)
{
    HOLD(&supervisor->lock);
    return supervisor->directives;
}

/* Returns whether it answered at all. */
static bool steer_while_it_answers(struct node_session *session)
{
    AUTO(node_free) struct node node;
    struct dt_err err;
    session_open(session, &node);
    int64_t changed_at = clock_ms();
    uint64_t directives = 0;
    for (bool answered = false, changed;; answered = true) {
        if (steer_once(session, &node, &changed, &err) < 0) {
            take_failure(session, &err);
            return answered;
        }
        node.effort = RESTART_ONLY; /* or dialling again would bring a destroyed node back */
        if (changed || directives != directives_of(session->supervisor))
            changed_at = clock_ms();
        directives = directives_of(session->supervisor);
        if (!session_pause(session,
                           clock_ms() - changed_at < HURRY_FOR_MS ? HURRIED_MS : CALM_MS)) {
            steer_once(session, &node, &changed, &err); /* to give up the lease */
            return true;
        }
    }
}

void steer_session(void *argument)
{
    struct node_session *session = argument;
    for (int64_t pause_ms = 0; session_pause(session, pause_ms);)
        pause_ms = steer_while_it_answers(session)
                       ? 0
                       : MIN(MAX(pause_ms + pause_ms / 2, FIRST_RETRY_MS), LONGEST_RETRY_MS);
}

static bool next_record(const Dt__LogBatch *batch, size_t *at, struct log_record *record)
{
    if (*at == batch->records.len)
        return false;
    size_t length =
        log_record_parse((char *)batch->records.data + *at, batch->records.len - *at, record);
    *at += length;
    return length != 0;
}

/* A machine may be lost before its status has told of an attempt whose output has been shown. The
 * next attempt must not take the same number. */
static void learn_attempt(struct supervisor *supervisor, const Dt__LogBatch *batch)
{
    HOLD(&supervisor->lock);
    struct log_record record;
    for (size_t at = 0; next_record(batch, &at, &record);) {
        supervisor->attempt = MAX(supervisor->attempt, record.attempt);
    }
}

static void show(struct node_session *session, uint32_t index, const Dt__LogBatch *batch)
{
    struct supervisor *supervisor = session->supervisor;
    HOLD(&supervisor->printing);
    if (!supervisor->printer)
        return;
    if (batch->lost_bytes)
        printer_note_loss(supervisor->printer, index, batch->lost_bytes);
    struct log_record record;
    for (size_t at = 0; next_record(batch, &at, &record);) {
        if (!supervisor->task.is_quiet || record.source == LOG_SOURCE_NOTE)
            printer_take(supervisor->printer, index, &record);
    }
    printer_pause(supervisor->printer);
}

/* After its setup, a sweep's node only says which trials start. Those have logs of their own, so
 * nothing is lost when the machine goes. */
static bool has_only_trials_to_tell(struct node_session *session)
{
    HOLD(&session->supervisor->lock);
    return session->supervisor->trials && session->facts.prepared;
}

/* Returns 0 at the end of the job. */
static int read_log(struct node_session *session, struct archive *archive, struct dt_err *err)
{
    const struct supervision *task = &session->supervisor->task;
    AUTO(node_free) struct node node;
    AUTO(pool_free) struct pool names = {0};
    session_open(session, &node);
    struct link *link = node_link(&node, err);
    if (!link)
        return -1;
    const char *path = archive_path(&names, run_path(&names, task->run, RUN_LOGS), task->spec->id,
                                    node.machine.index, node_id(&node));
    if (archive->fd < 0 && !archive->next_offset)
        archive_open(archive, path, err); /* if it cannot be kept, it is still shown */
    Dt__LogRequest request = DT__LOG_REQUEST__INIT;
    request.job_id = task->spec->id;
    request.offset = archive->next_offset;
    request.until = DT__LOG_UNTIL__UNTIL_ENDED;
    AUTO(rpc_call_free) struct rpc_call call = {0};
    if (rpc_begin(&call, link, "Logs", &request, NEVER, err) < 0)
        return -1;
    call.patience_ms = LOG_SILENCE_MS;
    for (;;) {
        AUTO(pool_free) struct pool pool = {0};
        Dt__LogBatch *batch;
        int got = rpc_receive(&call, &pool, &batch, err);
        if (got == 0)
            archive_end(archive);
        if (got <= 0 || !session_pause(session, 0))
            return MIN(got, 0);
        if (log_batch_check(batch, request.offset, err) < 0)
            return -1;
        request.offset = batch->next_offset;
        learn_attempt(session->supervisor, batch);
        if (batch->records.len || batch->lost_bytes)
            archive_add(archive, batch, task->spec->log_limit);
        if (batch->records.len && has_only_trials_to_tell(session))
            archive_end(archive);
        show(session, node.machine.index, batch);
    }
}

static bool is_answering(struct node_session *session)
{
    HOLD(&session->supervisor->lock);
    return !session->facts.is_broken;
}

void collect_log(void *argument)
{
    struct node_session *session = argument;
    AUTO(archive_close) struct archive archive = {.fd = -1};
    struct dt_err err;
    for (int64_t pause_ms = 0; session_pause(session, pause_ms); pause_ms = FIRST_RETRY_MS)
        if (is_answering(session) &&
            (read_log(session, &archive, &err) == 0 || err.code == DT_ENOTFOUND))
            break;
    HOLD(&session->supervisor->lock);
    session->has_whole_log = true;
}
