#include "agent/limits/spend_limit.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "agent/limits/watchdog.h"
#include "agent/worker/process_set.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "common/thread.h"
#include "lib/job/job_state.h"

/* A program that the provider's set-up leaves here. It takes `stop` or `destroy`. */
#define RELEASE_PROGRAM "release"
/* Another, which may be absent. It leaves its argument where a listing shows it. */
#define MARK_PROGRAM "mark"
/* Made whenever the owner calls, for the watchdog. */
#define VISITED_FILE "visited"
#define RELEASE_TIMEOUT_MS MINUTES(120) /* it may have to upload the results first */
#define MARK_TIMEOUT_MS MINUTES(1)
#define STALLED_MS SECONDS(10) /* without a tick */
#define RELEASE_AGAIN_MS SECONDS(20)
#define FIRST_CALL_MS MINUTES(1) /* for whoever has started it again to get through */
#define BETWEEN_CALLS_MS SECONDS(10)
#define LEASE_MS SECONDS(10)
#define SAVE_EVERY_MS SECONDS(5)

struct spend_limit {
    const char *ledger_path, *record_path, *release_path, *mark_path, *visited_path;
    struct watchdog watchdog;
    struct pool pool;

    struct monitor lock;
    struct ledger ledger;
    struct pool share_pool;
    Dt__BudgetShare *share;
    bool results_held, is_stored_as_held, was_spent_at_boot, is_over;
    bool has_seen_job_run;                   /* since it booted */
    bool is_ledger_unread, is_record_unread; /* such a file is left as it is */
    bool is_wanted; /* since it booted; an outbid machine comes back unasked */
    int64_t booted_at, awaits_call_until, ticked_at, saved_at, used_at, release_at;
    int64_t saved_set_ahead_ms;
    int64_t by_hand_at, mark_at, judged_at;
    bool is_marked_over, is_calling_provider;
    double received, sent;
    int uses;
    int times_end_was_told; /* to the supervisor that has the lease */
    uint64_t supervisor;
    int64_t lease_until;
};

static Dt__Bill *own_bill(struct spend_limit *limits)
{
    return limits->share ? ledger_bill(&limits->ledger, limits->share->machine) : NULL;
}

static void save(struct spend_limit *limits)
{
    struct dt_err ignored; /* on a full disk it goes on counting in memory */
    Dt__StoredSpendLimit record = DT__STORED_SPEND_LIMIT__INIT;
    record.share = limits->share;
    record.saved_at_ms = clock_wall_ms();
    record.results_held = limits->results_held;
    record.stopped_itself = limits->release_at != 0;
    if (!limits->is_ledger_unread)
        ledger_save(&limits->ledger, limits->ledger_path, &ignored);
    bool is_saved = !limits->is_record_unread &&
                    message_save(limits->record_path, &record, SURVIVES_CRASH, &ignored) == 0;
    if (is_saved)
        limits->is_stored_as_held = limits->results_held;
    /* An agent that read the old record would destroy the machine with its new results. */
    if (limits->is_stored_as_held && !limits->results_held)
        limits->is_stored_as_held = truncate(limits->record_path, 0) < 0;
    limits->saved_at = clock_ms();
    limits->saved_set_ahead_ms = clock_set_ahead_ms();
}

static void report_unread(const struct dt_err *err)
{
    fprintf(stderr, "dtrain-agent: %s\n", err->msg);
}

/* Once what they held has come from the owner, or no longer matters. */
static void replace_unread(struct spend_limit *limits)
{
    struct dt_err ignored; /* it is tried again */
    limits->is_ledger_unread =
        limits->is_ledger_unread && file_keep_unreadable(limits->ledger_path, &ignored) < 0;
    limits->is_record_unread =
        limits->is_record_unread && file_keep_unreadable(limits->record_path, &ignored) < 0;
}

struct spend_limit *spend_limit_new(const char *state_folder)
{
    struct spend_limit *limits = xcalloc(1, sizeof *limits);
    limits->ledger_path =
        path_join(&limits->pool, state_folder, "book"); /* names on disk never change */
    limits->record_path = path_join(&limits->pool, state_folder, "guard");
    limits->release_path = path_join(&limits->pool, state_folder, RELEASE_PROGRAM);
    limits->mark_path = path_join(&limits->pool, state_folder, MARK_PROGRAM);
    limits->watchdog = watchdog_find(state_folder);
    limits->by_hand_at = watchdog_used_by_hand_at(&limits->watchdog);
    limits->visited_path = path_join(&limits->pool, state_folder, VISITED_FILE);
    limits->booted_at = limits->judged_at = limits->ticked_at = limits->used_at = clock_ms();
    monitor_init(&limits->lock);
    struct dt_err err;
    if ((limits->is_ledger_unread =
             ledger_open(&limits->ledger, limits->ledger_path, NULL, &err) < 0))
        report_unread(&err);
    const Dt__StoredSpendLimit *record = message_load(
        &limits->share_pool, &dt__stored_spend_limit__descriptor, limits->record_path, &err);
    if ((limits->is_record_unread = !record && err.code != DT_ENOTFOUND))
        report_unread(&err);
    if (!record)
        return limits;
    limits->share = record->share;
    limits->results_held = limits->is_stored_as_held = record->results_held;
    limits->is_wanted = record->stopped_itself;
    limits->awaits_call_until = limits->is_wanted ? clock_after(FIRST_CALL_MS) : 0;
    /* While the machine was stopped, its disk was billed and the time limit drew nearer. */
    int64_t gap_ms = MAX(clock_wall_ms() - record->saved_at_ms, 0);
    limits->ledger.pages->elapsed_ms += gap_ms;
    Dt__Bill *bill = own_bill(limits);
    if (bill) {
        bill->disk += limits->share->disk_price * (double)gap_ms / HOUR_MS;
        limits->was_spent_at_boot = budget_share_is_spent(limits->share, bill_total(bill));
    }
    return limits;
}

void spend_limit_begin(struct spend_limit *limits, const Dt__JobSpec *spec, bool is_new)
{
    HOLD(&limits->lock);
    if (!text_equal(limits->ledger.pages->run_id, job_run_id(spec))) {
        ledger_close(&limits->ledger);
        ledger_begin(&limits->ledger, job_run_id(spec));
        /* A ledger that could not be read has no run's name, and the share is still this run's. */
        bool is_same_run = limits->is_ledger_unread && !is_new;
        if (!is_same_run)
            limits->share = NULL;
        if (is_new)
            replace_unread(limits);
        limits->was_spent_at_boot = false;
        limits->ticked_at = clock_ms();
    }
    watchdog_arm(&limits->watchdog, spec->policy && spec->policy->idle_timeout_ms);
    limits->is_marked_over = false;
    limits->times_end_was_told = 0;
    limits->results_held = limits->results_held && !is_new;
    if (limits->is_stored_as_held && !limits->results_held)
        save(limits);
    limits->used_at = clock_ms();
}

void spend_limit_note(struct spend_limit *limits, Dt__EventKind kind, const Dt__Event *details,
                      const char *text)
{
    HOLD(&limits->lock);
    Dt__Event *event = ledger_note(&limits->ledger, kind, text);
    event->trained_ms = details ? details->trained_ms : 0;
    event->earlier_ms = details ? details->earlier_ms : 0;
    event->starts_over = details && details->starts_over;
    limits->saved_at = 0;
}

bool spend_limit_has_noted(struct spend_limit *limits, const char *text)
{
    HOLD(&limits->lock);
    for (size_t i = 0; i < limits->ledger.pages->n_events; i++)
        if (text_equal(limits->ledger.pages->events[i]->text, text))
            return true;
    return false;
}

bool spend_limit_is_supervised(struct spend_limit *limits)
{
    HOLD(&limits->lock);
    return clock_left(limits->lease_until);
}

void spend_limit_note_end_told(struct spend_limit *limits)
{
    HOLD(&limits->lock);
    limits->times_end_was_told++;
}

/* Only its next call shows that a reply has reached it. */
bool spend_limit_supervisor_lacks_end(struct spend_limit *limits)
{
    HOLD(&limits->lock);
    return clock_left(limits->lease_until) && limits->times_end_was_told < 2;
}

double spend_limit_budget_used(struct spend_limit *limits, double budget)
{
    HOLD(&limits->lock);
    const Dt__BudgetShare *own = limits->share;
    if (budget <= 0 || !own || own->limit <= own->reserve)
        return 0;
    /* Only a supervisor brings the other nodes' bills up to date. */
    double own_share =
        clock_left(limits->lease_until) ? 0 : bill_total(own_bill(limits)) / own->limit;
    return fmax(ledger_total(&limits->ledger) / budget, own_share) /
           (1 - own->reserve / own->limit);
}

void spend_limit_count_checkpoint_bytes(struct spend_limit *limits, uint64_t bytes, bool are_sent)
{
    HOLD(&limits->lock);
    Dt__Bill *bill = own_bill(limits);
    if (!bill)
        return;
    const Dt__BudgetShare *prices = limits->share;
    bill->checkpoint_bytes += (double)bytes;
    bill->checkpoint_traffic +=
        (double)bytes / 1e9 * (are_sent ? prices->price_per_gb_out : prices->price_per_gb_in);
}

void spend_limit_count_rounds(struct spend_limit *limits, double sent_bytes, double ddp_bytes)
{
    HOLD(&limits->lock);
    Dt__Bill *bill = own_bill(limits);
    if (!bill)
        return;
    bill->rounds_bytes += sent_bytes;
    bill->ddp_bytes += ddp_bytes;
    bill->price_per_gb = limits->share->price_per_gb_in + limits->share->price_per_gb_out;
}

struct hourly_prices spend_limit_price(struct spend_limit *limits, double received, double sent)
{
    HOLD(&limits->lock);
    const Dt__BudgetShare *own = limits->share;
    if (!own)
        return (struct hourly_prices){0, 0};
    return (struct hourly_prices){
        own->rent_price, (received * own->price_per_gb_in + sent * own->price_per_gb_out) / 1e9};
}

bool spend_limit_copies_are_too_dear(struct spend_limit *limits)
{
    HOLD(&limits->lock);
    const Dt__Bill *bill = own_bill(limits);
    return bill && budget_share_copies_are_too_dear(limits->share, bill);
}

static void note_visit(struct spend_limit *limits)
{
    limits->used_at = clock_ms();
    limits->awaits_call_until = 0;
    limits->is_wanted = true;
    if (file_exists(limits->release_path) && !file_exists(limits->visited_path))
        file_replace(limits->visited_path, "", 0, 0600, SURVIVES_CRASH, &(struct dt_err){0});
}

void spend_limit_count_use(struct spend_limit *limits, int change)
{
    HOLD(&limits->lock);
    limits->uses += change;
    note_visit(limits);
}

void spend_limit_set_results_held(struct spend_limit *limits, bool held)
{
    HOLD(&limits->lock);
    bool changes = limits->results_held != held;
    limits->results_held = held;
    if (changes)
        save(limits);
}

/* Before each merge too, or time that the other side has counted would be added again. */
static void count_time(struct spend_limit *limits)
{
    int64_t passed_ms = clock_ms() - limits->ticked_at;
    limits->ticked_at += passed_ms;
    limits->ledger.pages->elapsed_ms += limits->is_over ? 0 : passed_ms;
    Dt__Bill *bill = own_bill(limits);
    if (!bill)
        return;
    bill->counted_at_ms = clock_steady_ms();
    bill->doubt = 0;
    bill->retired = false;
    bill->granted = limits->share->limit;
    bill->running_ms += passed_ms;
    bill->rent += limits->share->rent_price * (double)passed_ms / HOUR_MS;
    bill->disk += limits->share->disk_price * (double)passed_ms / HOUR_MS;
}

static void take_steering(struct spend_limit *limits, const Dt__Steering *steering)
{
    count_time(limits);
    /* One supervisor at a time has the lease, or two would each replace a lost machine. */
    bool is_lease_open =
        limits->supervisor == steering->supervisor || !clock_left(limits->lease_until);
    if (steering->supervisor && is_lease_open) {
        limits->supervisor = steering->supervisor;
        limits->lease_until = steering->resign ? 0 : clock_after(LEASE_MS);
    }
    ledger_merge(&limits->ledger, steering->ledger);
    if (!steering->share || !*steering->share->machine)
        return;
    if (steering->ledger)
        replace_unread(limits);
    bool is_first = !limits->share;
    pool_free(&limits->share_pool);
    limits->share = message_copy(&limits->share_pool, steering->share);
    if (!budget_share_is_spent(limits->share, bill_total(own_bill(limits))))
        limits->was_spent_at_boot = false;
    if (is_first)
        save(limits);
}

void spend_limit_steer(struct spend_limit *limits, const Dt__Steering *steering,
                       Dt__SteerReply *reply, struct pool *pool)
{
    HOLD(&limits->lock);
    bool same_run = text_equal(steering->run_id, limits->ledger.pages->run_id);
    if (steering->supervisor)
        note_visit(limits);
    if (same_run)
        take_steering(limits, steering);
    reply->has_lease =
        same_run && steering->supervisor && limits->supervisor == steering->supervisor;
    reply->ledger = ledger_extract(&limits->ledger, same_run ? steering->events_known : 0, pool);
    reply->event_count = (uint32_t)limits->ledger.pages->n_events;
    reply->limit = limits->share ? limits->share->limit : 0;
    reply->can_release = file_exists(limits->release_path);
}

static void count_traffic(struct spend_limit *limits, const Dt__Traffic *traffic)
{
    double received = fmax(traffic->received_bytes - limits->received, 0);
    double sent = fmax(traffic->sent_bytes - limits->sent, 0);
    limits->received += received;
    limits->sent += sent;
    const Dt__BudgetShare *prices = limits->share;
    if (prices)
        own_bill(limits)->traffic +=
            (received * prices->price_per_gb_in + sent * prices->price_per_gb_out) / 1e9;
}

/* With its accounts lost it cannot keep to a limit, unless the owner soon brings them. */
static bool must_assume_spent(const struct spend_limit *limits, const Dt__Policy *policy)
{
    if (!policy || !(limits->is_ledger_unread || limits->is_record_unread))
        return false;
    int64_t patience_ms =
        MIN(FIRST_CALL_MS, policy->idle_timeout_ms ? policy->idle_timeout_ms : NEVER);
    bool has_limit = policy->budget > 0 || policy->time_limit_ms;
    return has_limit && clock_ms() - limits->booted_at >= patience_ms;
}

/* Whoever starts a machine for the results of an ended job has chosen to pay for them. */
static bool is_being_fetched(const struct spend_limit *limits)
{
    bool is_in_use = clock_ms() - limits->used_at < BETWEEN_CALLS_MS;
    return limits->is_wanted &&
           (limits->was_spent_at_boot || (!limits->has_seen_job_run && is_in_use));
}

static struct circumstances take_stock(struct spend_limit *limits, const struct job_condition *job)
{
    if (limits->uses) /* one call may stage data for hours */
        note_visit(limits);
    int64_t by_hand_at = watchdog_used_by_hand_at(&limits->watchdog);
    if (by_hand_at != limits->by_hand_at)
        limits->used_at = clock_ms();
    limits->by_hand_at = by_hand_at;
    bool is_in_use = limits->uses || clock_left(limits->awaits_call_until);
    /* Only then may the disk go with the machine. What was done over SSH is in no results. */
    bool has_no_unfetched_work = !job->has_run || (job->over && limits->results_held);
    const Dt__Bill *bill = own_bill(limits);
    return (struct circumstances){
        .spent = bill ? bill_total(bill) : 0,
        .elapsed_ms = limits->ledger.pages->elapsed_ms,
        .over = job->over,
        .failed = job->failed,
        .quiet_ms = is_in_use ? 0 : clock_ms() - MAX(limits->used_at, job->active_at),
        .is_being_fetched = is_being_fetched(limits),
        .holds_nothing = has_no_unfetched_work && !by_hand_at,
    };
}

static bool ends_billing(enum remedy remedy)
{
    return remedy == STOP_MACHINE || remedy == DESTROY_MACHINE;
}

static enum remedy choose_remedy(struct spend_limit *limits, const struct job_condition *job,
                                 const char **why)
{
    struct circumstances now = take_stock(limits, job);
    enum remedy remedy = budget_share_judge(job->policy, limits->share, &now, why);
    /* A node that cannot end its billing, or has only just tried, can still end its job. */
    if (ends_billing(remedy) &&
        (file_is_absent(limits->release_path) || clock_left(limits->release_at))) {
        Dt__Policy without_release = *job->policy;
        without_release.idle_timeout_ms = 0;
        remedy = budget_share_judge(&without_release, limits->share, &now, why);
    }
    if (remedy == CARRY_ON && !job->over && must_assume_spent(limits, job->policy)) {
        *why = "the node cannot read its record of what has been spent";
        return STOP_JOB;
    }
    return remedy;
}

static void note_release(struct spend_limit *limits, enum remedy remedy, const char *why)
{
    AUTO(pool_free) struct pool pool = {0};
    bool is_first_try = !limits->release_at;
    if (is_first_try)
        ledger_note(&limits->ledger, DT__EVENT_KIND__EVENT_RELEASED,
                    pool_printf(&pool, "machine %s %s itself: %s",
                                limits->share ? limits->share->machine : "",
                                remedy == STOP_MACHINE ? "stopped" : "destroyed", why));
    limits->release_at = clock_after(RELEASE_AGAIN_MS);
}

static enum remedy judge(struct spend_limit *limits, const struct job_condition *job,
                         const Dt__Traffic *traffic, const char **why)
{
    HOLD(&limits->lock);
    count_time(limits);
    count_traffic(limits, traffic);
    limits->judged_at = clock_ms();
    limits->is_over = job->over;
    limits->has_seen_job_run |= !job->over;
    enum remedy remedy = choose_remedy(limits, job, why);
    if (ends_billing(remedy))
        note_release(limits, remedy, *why);
    bool is_counting = limits->share || (job->policy && !job->over);
    /* The next agent would take a jump of the clock for time that the machine was stopped. */
    bool is_stale = clock_ms() - limits->saved_at >= SAVE_EVERY_MS ||
                    clock_set_ahead_ms() - limits->saved_set_ahead_ms >= SAVE_EVERY_MS;
    bool has_new_event = !limits->saved_at;
    if (ends_billing(remedy) || has_new_event || (is_counting && is_stale))
        save(limits);
    return remedy;
}

static void set_calling_provider(struct spend_limit *limits, bool is_calling)
{
    HOLD(&limits->lock);
    limits->is_calling_provider = is_calling;
}

static bool call_provider(struct spend_limit *limits, const char *program, const char *argument,
                          int64_t timeout_ms)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf output = {0};
    struct process_spec spec = {.env = env_own_list(&pool), .folder = "/"};
    struct ending ending;
    STRINGS_ADD(&pool, &spec.argv, "/bin/sh", program, argument);
    set_calling_provider(limits, true);
    bool has_worked =
        process_set_capture(&spec, timeout_ms, &output, &ending) && !ending_exit_code(ending);
    set_calling_provider(limits, false);
    if (!has_worked)
        fprintf(stderr, "dtrain-agent: `%s %s` failed: %.400s\n", path_base(program), argument,
                buf_text(&output));
    return has_worked;
}

/* A supervisor that returns cannot ask a stopped machine, and would train the job again. */
static const char *choose_mark(struct spend_limit *limits, const struct job_condition *job,
                               enum remedy remedy)
{
    HOLD(&limits->lock);
    if (!job->policy || !job->has_run || limits->is_marked_over || !file_exists(limits->mark_path))
        return NULL;
    bool is_due = job->over && !clock_left(limits->lease_until) && !clock_left(limits->mark_at);
    if (remedy != STOP_MACHINE && !is_due)
        return NULL;
    limits->mark_at = clock_after(RELEASE_AGAIN_MS);
    return job->over ? MARK_OVER : MARK_IDLE;
}

bool spend_limit_is_alert(struct spend_limit *limits)
{
    HOLD(&limits->lock);
    return limits->is_calling_provider || clock_ms() - limits->judged_at < STALLED_MS;
}

enum remedy spend_limit_tick(struct spend_limit *limits, const struct job_condition *job,
                             const Dt__Traffic *traffic, const char **why)
{
    enum remedy remedy = judge(limits, job, traffic, why);
    AUTO(pool_free) struct pool pool = {0};
    const char *mark = choose_mark(limits, job, remedy);
    if (mark && call_provider(limits, limits->mark_path, pool_printf(&pool, "%s:%s", mark, job->id),
                              MARK_TIMEOUT_MS)) {
        HOLD(&limits->lock);
        limits->is_marked_over = job->over;
    }
    if (ends_billing(remedy))
        call_provider(limits, limits->release_path, remedy == STOP_MACHINE ? "stop" : "destroy",
                      RELEASE_TIMEOUT_MS);
    return remedy;
}
