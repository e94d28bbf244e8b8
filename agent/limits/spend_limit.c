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
    struct pool budget_share_pool;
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

static Dt__Bill *own_bill(struct spend_limit *spend_limit)
{
    return spend_limit->share ? ledger_bill(&spend_limit->ledger, spend_limit->share->machine)
                              : NULL;
}

static void save(struct spend_limit *spend_limit)
{
    struct dt_err ignored; /* on a full disk it goes on counting in memory */
    Dt__StoredSpendLimit record = DT__STORED_SPEND_LIMIT__INIT;
    record.share = spend_limit->share;
    record.saved_at_ms = clock_wall_ms();
    record.results_held = spend_limit->results_held;
    record.stopped_itself = spend_limit->release_at != 0;
    if (!spend_limit->is_ledger_unread)
        ledger_save(&spend_limit->ledger, spend_limit->ledger_path, &ignored);
    bool is_saved = !spend_limit->is_record_unread &&
                    message_save(spend_limit->record_path, &record, SURVIVES_CRASH, &ignored) == 0;
    if (is_saved)
        spend_limit->is_stored_as_held = spend_limit->results_held;
    /* An agent that read the old record would destroy the machine with its new results. */
    if (spend_limit->is_stored_as_held && !spend_limit->results_held)
        spend_limit->is_stored_as_held = truncate(spend_limit->record_path, 0) < 0;
    spend_limit->saved_at = clock_ms();
    spend_limit->saved_set_ahead_ms = clock_set_ahead_ms();
}

static void report_unread(const struct dt_err *err)
{
    fprintf(stderr, "dtrain-agent: %s\n", err->msg);
}

/* Once what they held has come from the owner, or no longer matters. */
static void replace_unread(struct spend_limit *spend_limit)
{
    struct dt_err ignored; /* it is tried again */
    spend_limit->is_ledger_unread = spend_limit->is_ledger_unread &&
                                    file_keep_unreadable(spend_limit->ledger_path, &ignored) < 0;
    spend_limit->is_record_unread = spend_limit->is_record_unread &&
                                    file_keep_unreadable(spend_limit->record_path, &ignored) < 0;
}

struct spend_limit *spend_limit_new(const char *state_folder)
{
    struct spend_limit *spend_limit = xcalloc(1, sizeof *spend_limit);
    spend_limit->ledger_path = path_join(&spend_limit->pool, state_folder, "book");
    spend_limit->record_path = path_join(&spend_limit->pool, state_folder, "guard");
    spend_limit->release_path = path_join(&spend_limit->pool, state_folder, RELEASE_PROGRAM);
    spend_limit->mark_path = path_join(&spend_limit->pool, state_folder, MARK_PROGRAM);
    spend_limit->watchdog = watchdog_find(state_folder);
    spend_limit->by_hand_at = watchdog_used_by_hand_at(&spend_limit->watchdog);
    spend_limit->visited_path = path_join(&spend_limit->pool, state_folder, VISITED_FILE);
    spend_limit->booted_at = spend_limit->judged_at = spend_limit->ticked_at =
        spend_limit->used_at = clock_ms();
    monitor_init(&spend_limit->lock);
    struct dt_err err;
    if ((spend_limit->is_ledger_unread =
             ledger_open(&spend_limit->ledger, spend_limit->ledger_path, NULL, &err) < 0))
        report_unread(&err);
    const Dt__StoredSpendLimit *record =
        message_load(&spend_limit->budget_share_pool, &dt__stored_spend_limit__descriptor,
                     spend_limit->record_path, &err);
    if ((spend_limit->is_record_unread = !record && err.code != DT_ENOTFOUND))
        report_unread(&err);
    if (!record)
        return spend_limit;
    spend_limit->share = record->share;
    spend_limit->results_held = spend_limit->is_stored_as_held = record->results_held;
    spend_limit->is_wanted = record->stopped_itself;
    spend_limit->awaits_call_until = spend_limit->is_wanted ? clock_after(FIRST_CALL_MS) : 0;
    /* While the machine was stopped, its disk was billed and the time limit drew nearer. */
    int64_t gap_ms = MAX(clock_wall_ms() - record->saved_at_ms, 0);
    spend_limit->ledger.pages->elapsed_ms += gap_ms;
    Dt__Bill *bill = own_bill(spend_limit);
    if (bill) {
        bill->disk += spend_limit->share->disk_price * (double)gap_ms / HOUR_MS;
        spend_limit->was_spent_at_boot =
            bill_total(bill) >= spend_limit->share->limit - spend_limit->share->reserve;
    }
    return spend_limit;
}

void spend_limit_begin(struct spend_limit *spend_limit, const Dt__JobSpec *spec, bool is_new)
{
    HOLD(&spend_limit->lock);
    if (!text_equal(spend_limit->ledger.pages->run_id, job_run_id(spec))) {
        ledger_close(&spend_limit->ledger);
        ledger_begin(&spend_limit->ledger, job_run_id(spec));
        spend_limit->share = spend_limit->is_ledger_unread && !is_new ? spend_limit->share : NULL;
        if (is_new)
            replace_unread(spend_limit);
        spend_limit->was_spent_at_boot = false;
        spend_limit->ticked_at = clock_ms();
    }
    watchdog_arm(&spend_limit->watchdog, spec->policy && spec->policy->idle_timeout_ms);
    spend_limit->is_marked_over = false;
    spend_limit->times_end_was_told = 0;
    spend_limit->results_held = spend_limit->results_held && !is_new;
    if (spend_limit->is_stored_as_held && !spend_limit->results_held)
        save(spend_limit);
    spend_limit->used_at = clock_ms();
}

void spend_limit_note(struct spend_limit *spend_limit, Dt__EventKind kind, const Dt__Event *details,
                      const char *text)
{
    HOLD(&spend_limit->lock);
    Dt__Event *event = ledger_note(&spend_limit->ledger, kind, text);
    event->trained_ms = details ? details->trained_ms : 0;
    event->earlier_ms = details ? details->earlier_ms : 0;
    event->starts_over = details && details->starts_over;
    spend_limit->saved_at = 0;
}

bool spend_limit_has_noted(struct spend_limit *spend_limit, const char *text)
{
    HOLD(&spend_limit->lock);
    for (size_t i = 0; i < spend_limit->ledger.pages->n_events; i++)
        if (text_equal(spend_limit->ledger.pages->events[i]->text, text))
            return true;
    return false;
}

bool spend_limit_is_supervised(struct spend_limit *spend_limit)
{
    HOLD(&spend_limit->lock);
    return clock_left(spend_limit->lease_until);
}

void spend_limit_note_end_told(struct spend_limit *spend_limit)
{
    HOLD(&spend_limit->lock);
    spend_limit->times_end_was_told++;
}

/* Only its next call shows that a reply has reached it. */
bool spend_limit_supervisor_lacks_end(struct spend_limit *spend_limit)
{
    HOLD(&spend_limit->lock);
    return clock_left(spend_limit->lease_until) && spend_limit->times_end_was_told < 2;
}

double spend_limit_budget_used(struct spend_limit *spend_limit, double budget)
{
    HOLD(&spend_limit->lock);
    const Dt__BudgetShare *own = spend_limit->share;
    if (budget <= 0 || !own || own->limit <= own->reserve)
        return 0;
    /* Only a supervisor brings the other nodes' bills up to date. */
    double own_share =
        clock_left(spend_limit->lease_until) ? 0 : bill_total(own_bill(spend_limit)) / own->limit;
    return fmax(ledger_total(&spend_limit->ledger) / budget, own_share) /
           (1 - own->reserve / own->limit);
}

void spend_limit_count_checkpoint_bytes(struct spend_limit *spend_limit, uint64_t bytes,
                                        bool are_sent)
{
    HOLD(&spend_limit->lock);
    Dt__Bill *bill = own_bill(spend_limit);
    if (!bill)
        return;
    const Dt__BudgetShare *prices = spend_limit->share;
    bill->checkpoint_bytes += (double)bytes;
    bill->checkpoint_traffic +=
        (double)bytes / 1e9 * (are_sent ? prices->price_per_gb_out : prices->price_per_gb_in);
}

bool spend_limit_copies_are_too_dear(struct spend_limit *spend_limit)
{
    HOLD(&spend_limit->lock);
    const Dt__Bill *bill = own_bill(spend_limit);
    return bill && budget_share_copies_are_too_dear(spend_limit->share, bill);
}

static void note_visit(struct spend_limit *spend_limit)
{
    spend_limit->used_at = clock_ms();
    spend_limit->awaits_call_until = 0;
    spend_limit->is_wanted = true;
    if (file_exists(spend_limit->release_path) && !file_exists(spend_limit->visited_path))
        file_replace(spend_limit->visited_path, "", 0, 0600, SURVIVES_CRASH, &(struct dt_err){0});
}

void spend_limit_count_use(struct spend_limit *spend_limit, int change)
{
    HOLD(&spend_limit->lock);
    spend_limit->uses += change;
    note_visit(spend_limit);
}

void spend_limit_set_results_held(struct spend_limit *spend_limit, bool held)
{
    HOLD(&spend_limit->lock);
    bool changes = spend_limit->results_held != held;
    spend_limit->results_held = held;
    if (changes)
        save(spend_limit);
}

/* Before each merge too, or time that the other side has counted would be added again. */
static void count_time(struct spend_limit *spend_limit)
{
    int64_t passed_ms = clock_ms() - spend_limit->ticked_at;
    spend_limit->ticked_at += passed_ms;
    spend_limit->ledger.pages->elapsed_ms += spend_limit->is_over ? 0 : passed_ms;
    Dt__Bill *bill = own_bill(spend_limit);
    if (!bill)
        return;
    bill->counted_at_ms = clock_steady_ms();
    bill->doubt = 0;
    bill->retired = false;
    bill->granted = spend_limit->share->limit;
    bill->running_ms += passed_ms;
    bill->rent += spend_limit->share->rent_price * (double)passed_ms / HOUR_MS;
    bill->disk += spend_limit->share->disk_price * (double)passed_ms / HOUR_MS;
}

static void take_steering(struct spend_limit *spend_limit, const Dt__Steering *steering)
{
    count_time(spend_limit);
    if (steering->supervisor && (spend_limit->supervisor == steering->supervisor ||
                                 !clock_left(spend_limit->lease_until))) {
        spend_limit->supervisor = steering->supervisor;
        spend_limit->lease_until = steering->resign ? 0 : clock_after(LEASE_MS);
    }
    ledger_merge(&spend_limit->ledger, steering->ledger);
    if (!steering->share || !*steering->share->machine)
        return;
    if (steering->ledger)
        replace_unread(spend_limit);
    bool is_first = !spend_limit->share;
    pool_free(&spend_limit->budget_share_pool);
    spend_limit->share = message_copy(&spend_limit->budget_share_pool, steering->share);
    if (bill_total(own_bill(spend_limit)) < spend_limit->share->limit - spend_limit->share->reserve)
        spend_limit->was_spent_at_boot = false;
    if (is_first)
        save(spend_limit);
}

void spend_limit_steer(struct spend_limit *spend_limit, const Dt__Steering *steering,
                       Dt__Standing *standing, struct pool *pool)
{
    HOLD(&spend_limit->lock);
    bool same_run = text_equal(steering->run_id, spend_limit->ledger.pages->run_id);
    if (steering->supervisor)
        note_visit(spend_limit);
    if (same_run)
        take_steering(spend_limit, steering);
    standing->has_lease =
        same_run && steering->supervisor && spend_limit->supervisor == steering->supervisor;
    standing->ledger =
        ledger_extract(&spend_limit->ledger, same_run ? steering->events_known : 0, pool);
    standing->event_count = (uint32_t)spend_limit->ledger.pages->n_events;
    standing->limit = spend_limit->share ? spend_limit->share->limit : 0;
    standing->can_release = file_exists(spend_limit->release_path);
}

static void count_traffic(struct spend_limit *spend_limit, const Dt__Traffic *traffic)
{
    double received = fmax(traffic->received_bytes - spend_limit->received, 0);
    double sent = fmax(traffic->sent_bytes - spend_limit->sent, 0);
    spend_limit->received += received;
    spend_limit->sent += sent;
    const Dt__BudgetShare *prices = spend_limit->share;
    if (prices)
        own_bill(spend_limit)->traffic +=
            (received * prices->price_per_gb_in + sent * prices->price_per_gb_out) / 1e9;
}

/* With its accounts lost it cannot keep to a limit, unless the owner soon brings them. */
static bool must_assume_spent(const struct spend_limit *spend_limit, const Dt__Policy *policy)
{
    if (!policy || !(spend_limit->is_ledger_unread || spend_limit->is_record_unread))
        return false;
    int64_t patience_ms =
        MIN(FIRST_CALL_MS, policy->idle_timeout_ms ? policy->idle_timeout_ms : NEVER);
    bool has_limit = policy->budget > 0 || policy->time_limit_ms;
    return has_limit && clock_ms() - spend_limit->booted_at >= patience_ms;
}

/* Whoever starts a machine for the results of an ended job has chosen to pay for them. */
static bool is_being_fetched(const struct spend_limit *spend_limit)
{
    bool is_in_use = clock_ms() - spend_limit->used_at < BETWEEN_CALLS_MS;
    return spend_limit->is_wanted &&
           (spend_limit->was_spent_at_boot || (!spend_limit->has_seen_job_run && is_in_use));
}

static enum remedy judge(struct spend_limit *spend_limit, const struct job_condition *job,
                         const Dt__Traffic *traffic, const char **why)
{
    AUTO(pool_free) struct pool pool = {0};
    HOLD(&spend_limit->lock);
    count_time(spend_limit);
    count_traffic(spend_limit, traffic);
    spend_limit->judged_at = clock_ms();
    spend_limit->is_over = job->over;
    spend_limit->has_seen_job_run |= !job->over;
    if (spend_limit->uses) /* one call may stage data for hours */
        note_visit(spend_limit);
    int64_t by_hand_at = watchdog_used_by_hand_at(&spend_limit->watchdog);
    if (by_hand_at != spend_limit->by_hand_at)
        spend_limit->used_at = clock_ms();
    spend_limit->by_hand_at = by_hand_at;
    struct circumstances now = {
        .spent = own_bill(spend_limit) ? bill_total(own_bill(spend_limit)) : 0,
        .elapsed_ms = spend_limit->ledger.pages->elapsed_ms,
        .over = job->over,
        .failed = job->failed,
        .quiet_ms = spend_limit->uses || clock_left(spend_limit->awaits_call_until)
                        ? 0
                        : clock_ms() - MAX(spend_limit->used_at, job->active_at),
        .is_being_fetched = is_being_fetched(spend_limit),
        .holds_nothing = !by_hand_at && (!job->has_run || (job->over && spend_limit->results_held)),
    };
    enum remedy remedy = budget_share_judge(job->policy, spend_limit->share, &now, why);
    if (remedy > STOP_JOB &&
        (file_is_absent(spend_limit->release_path) || clock_left(spend_limit->release_at))) {
        Dt__Policy without_release = *job->policy;
        without_release.idle_timeout_ms = 0;
        remedy = budget_share_judge(&without_release, spend_limit->share, &now, why);
    }
    if (remedy == CARRY_ON && !job->over && must_assume_spent(spend_limit, job->policy)) {
        remedy = STOP_JOB;
        *why = "the node cannot read its record of what has been spent";
    }
    if (remedy > STOP_JOB && !spend_limit->release_at)
        ledger_note(&spend_limit->ledger, DT__EVENT_KIND__EVENT_RELEASED,
                    pool_printf(&pool, "machine %s %s itself: %s",
                                spend_limit->share ? spend_limit->share->machine : "",
                                remedy == STOP_MACHINE ? "stopped" : "destroyed", *why));
    if (remedy > STOP_JOB)
        spend_limit->release_at = clock_after(RELEASE_AGAIN_MS);
    bool is_counting = spend_limit->share || (job->policy && !job->over);
    /* The next agent would take a jump of the clock for time that the machine was stopped. */
    bool is_stale = clock_ms() - spend_limit->saved_at >= SAVE_EVERY_MS ||
                    clock_set_ahead_ms() - spend_limit->saved_set_ahead_ms >= SAVE_EVERY_MS;
    if (remedy > STOP_JOB || !spend_limit->saved_at || (is_counting && is_stale))
        save(spend_limit);
    return remedy;
}

static void set_calling_provider(struct spend_limit *spend_limit, bool is_calling)
{
    HOLD(&spend_limit->lock);
    spend_limit->is_calling_provider = is_calling;
}

static bool call_provider(struct spend_limit *spend_limit, const char *program,
                          const char *argument, int64_t timeout_ms)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf output = {0};
    struct process_spec spec = {.env = env_own_list(&pool), .folder = "/"};
    struct ending ending;
    STRINGS_ADD(&pool, &spec.argv, "/bin/sh", program, argument);
    set_calling_provider(spend_limit, true);
    bool has_worked =
        process_set_capture(&spec, timeout_ms, &output, &ending) && !ending_exit_code(ending);
    set_calling_provider(spend_limit, false);
    if (!has_worked)
        fprintf(stderr, "dtrain-agent: `%s %s` failed: %.400s\n", path_base(program), argument,
                buf_text(&output));
    return has_worked;
}

/* A supervisor that returns cannot ask a stopped machine, and would train the job again. */
static const char *choose_mark(struct spend_limit *spend_limit, const struct job_condition *job,
                               enum remedy remedy)
{
    HOLD(&spend_limit->lock);
    if (!job->policy || !job->has_run || spend_limit->is_marked_over ||
        !file_exists(spend_limit->mark_path))
        return NULL;
    bool is_due =
        job->over && !clock_left(spend_limit->lease_until) && !clock_left(spend_limit->mark_at);
    if (remedy != STOP_MACHINE && !is_due)
        return NULL;
    spend_limit->mark_at = clock_after(RELEASE_AGAIN_MS);
    return job->over ? MARK_OVER : MARK_IDLE;
}

bool spend_limit_is_alert(struct spend_limit *spend_limit)
{
    HOLD(&spend_limit->lock);
    return spend_limit->is_calling_provider || clock_ms() - spend_limit->judged_at < STALLED_MS;
}

enum remedy spend_limit_tick(struct spend_limit *spend_limit, const struct job_condition *job,
                             const Dt__Traffic *traffic, const char **why)
{
    enum remedy remedy = judge(spend_limit, job, traffic, why);
    AUTO(pool_free) struct pool pool = {0};
    const char *mark = choose_mark(spend_limit, job, remedy);
    if (mark && call_provider(spend_limit, spend_limit->mark_path,
                              pool_printf(&pool, "%s:%s", mark, job->id), MARK_TIMEOUT_MS)) {
        HOLD(&spend_limit->lock);
        spend_limit->is_marked_over = job->over;
    }
    if (remedy > STOP_JOB)
        call_provider(spend_limit, spend_limit->release_path,
                      remedy == STOP_MACHINE ? "stop" : "destroy", RELEASE_TIMEOUT_MS);
    return remedy;
}
