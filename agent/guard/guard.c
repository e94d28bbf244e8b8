#include "agent/guard/guard.h"

#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "agent/guard/watchdog.h"
#include "agent/worker/crew.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "common/thread.h"
#include "proto/job_state.h"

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

struct guard {
    const char *book_path, *record_path, *release_path, *mark_path, *visited_path;
    struct watchdog watchdog;
    struct pool pool;

    struct monitor lock;
    struct book book;
    struct pool allowance_pool;
    Dt__Allowance *allowance;
    bool results_held, is_stored_as_held, was_spent_at_boot, is_over;
    bool has_seen_job_run;                 /* since it booted */
    bool is_book_unread, is_record_unread; /* such a file is left as it is */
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

static Dt__Bill *own_bill(struct guard *guard)
{
    return guard->allowance ? book_bill(&guard->book, guard->allowance->machine) : NULL;
}

static void save(struct guard *guard)
{
    struct dt_err ignored; /* on a full disk it goes on counting in memory */
    Dt__StoredGuard record = DT__STORED_GUARD__INIT;
    record.allowance = guard->allowance;
    record.saved_at_ms = clock_wall_ms();
    record.results_held = guard->results_held;
    record.stopped_itself = guard->release_at != 0;
    if (!guard->is_book_unread)
        book_save(&guard->book, guard->book_path, &ignored);
    bool is_saved = !guard->is_record_unread &&
                    message_save(guard->record_path, &record, SURVIVES_CRASH, &ignored) == 0;
    if (is_saved)
        guard->is_stored_as_held = guard->results_held;
    /* An agent that read the old record would destroy the machine with its new results. */
    if (guard->is_stored_as_held && !guard->results_held)
        guard->is_stored_as_held = truncate(guard->record_path, 0) < 0;
    guard->saved_at = clock_ms();
    guard->saved_set_ahead_ms = clock_set_ahead_ms();
}

static void report_unread(const struct dt_err *err)
{
    fprintf(stderr, "dtrain-agent: %s\n", err->msg);
}

/* Once what they held has come from the owner, or no longer matters. */
static void replace_unread(struct guard *guard)
{
    struct dt_err ignored; /* it is tried again */
    guard->is_book_unread =
        guard->is_book_unread && file_keep_unreadable(guard->book_path, &ignored) < 0;
    guard->is_record_unread =
        guard->is_record_unread && file_keep_unreadable(guard->record_path, &ignored) < 0;
}

struct guard *guard_new(const char *state_folder)
{
    struct guard *guard = xcalloc(1, sizeof *guard);
    guard->book_path = path_join(&guard->pool, state_folder, "book");
    guard->record_path = path_join(&guard->pool, state_folder, "guard");
    guard->release_path = path_join(&guard->pool, state_folder, RELEASE_PROGRAM);
    guard->mark_path = path_join(&guard->pool, state_folder, MARK_PROGRAM);
    guard->watchdog = watchdog_find(state_folder);
    guard->by_hand_at = watchdog_used_by_hand_at(&guard->watchdog);
    guard->visited_path = path_join(&guard->pool, state_folder, VISITED_FILE);
    guard->booted_at = guard->judged_at = guard->ticked_at = guard->used_at = clock_ms();
    monitor_init(&guard->lock);
    struct dt_err err;
    if ((guard->is_book_unread = book_open(&guard->book, guard->book_path, NULL, &err) < 0))
        report_unread(&err);
    const Dt__StoredGuard *record = message_load(
        &guard->allowance_pool, &dt__stored_guard__descriptor, guard->record_path, &err);
    if ((guard->is_record_unread = !record && err.code != DT_ENOTFOUND))
        report_unread(&err);
    if (!record)
        return guard;
    guard->allowance = record->allowance;
    guard->results_held = guard->is_stored_as_held = record->results_held;
    guard->is_wanted = record->stopped_itself;
    guard->awaits_call_until = guard->is_wanted ? clock_after(FIRST_CALL_MS) : 0;
    /* While the machine was stopped, its disk was billed and the time limit drew nearer. */
    int64_t gap_ms = MAX(clock_wall_ms() - record->saved_at_ms, 0);
    guard->book.pages->elapsed_ms += gap_ms;
    Dt__Bill *bill = own_bill(guard);
    if (bill) {
        bill->disk += guard->allowance->disk_price * (double)gap_ms / HOUR_MS;
        guard->was_spent_at_boot =
            bill_total(bill) >= guard->allowance->limit - guard->allowance->reserve;
    }
    return guard;
}

void guard_begin(struct guard *guard, const Dt__JobSpec *spec, bool is_new)
{
    HOLD(&guard->lock);
    if (!text_equal(guard->book.pages->run_id, job_run_id(spec))) {
        book_close(&guard->book);
        book_begin(&guard->book, job_run_id(spec));
        guard->allowance = guard->is_book_unread && !is_new ? guard->allowance : NULL;
        if (is_new)
            replace_unread(guard);
        guard->was_spent_at_boot = false;
        guard->ticked_at = clock_ms();
    }
    watchdog_arm(&guard->watchdog, spec->policy && spec->policy->idle_timeout_ms);
    guard->is_marked_over = false;
    guard->times_end_was_told = 0;
    guard->results_held = guard->results_held && !is_new;
    if (guard->is_stored_as_held && !guard->results_held)
        save(guard);
    guard->used_at = clock_ms();
}

void guard_note(struct guard *guard, Dt__EventKind kind, const Dt__Event *details, const char *text)
{
    HOLD(&guard->lock);
    Dt__Event *event = book_note(&guard->book, kind, text);
    event->trained_ms = details ? details->trained_ms : 0;
    event->earlier_ms = details ? details->earlier_ms : 0;
    event->starts_over = details && details->starts_over;
    guard->saved_at = 0;
}

bool guard_has_noted(struct guard *guard, const char *text)
{
    HOLD(&guard->lock);
    for (size_t i = 0; i < guard->book.pages->n_events; i++)
        if (text_equal(guard->book.pages->events[i]->text, text))
            return true;
    return false;
}

bool guard_is_supervised(struct guard *guard)
{
    HOLD(&guard->lock);
    return clock_left(guard->lease_until);
}

void guard_note_end_told(struct guard *guard)
{
    HOLD(&guard->lock);
    guard->times_end_was_told++;
}

/* Only its next call shows that a reply has reached it. */
bool guard_supervisor_lacks_end(struct guard *guard)
{
    HOLD(&guard->lock);
    return clock_left(guard->lease_until) && guard->times_end_was_told < 2;
}

double guard_budget_used(struct guard *guard, double budget)
{
    HOLD(&guard->lock);
    const Dt__Allowance *own = guard->allowance;
    if (budget <= 0 || !own || own->limit <= own->reserve)
        return 0;
    /* Only a supervisor brings the other nodes' bills up to date. */
    double own_share =
        clock_left(guard->lease_until) ? 0 : bill_total(own_bill(guard)) / own->limit;
    return fmax(book_total(&guard->book) / budget, own_share) / (1 - own->reserve / own->limit);
}

void guard_count_checkpoint_bytes(struct guard *guard, uint64_t bytes, bool are_sent)
{
    HOLD(&guard->lock);
    Dt__Bill *bill = own_bill(guard);
    if (!bill)
        return;
    const Dt__Allowance *prices = guard->allowance;
    bill->checkpoint_bytes += (double)bytes;
    bill->checkpoint_traffic +=
        (double)bytes / 1e9 * (are_sent ? prices->price_per_gb_out : prices->price_per_gb_in);
}

bool guard_copies_are_too_dear(struct guard *guard)
{
    HOLD(&guard->lock);
    const Dt__Bill *bill = own_bill(guard);
    return bill && allowance_copies_are_too_dear(guard->allowance, bill);
}

static void note_visit(struct guard *guard)
{
    guard->used_at = clock_ms();
    guard->awaits_call_until = 0;
    guard->is_wanted = true;
    if (file_exists(guard->release_path) && !file_exists(guard->visited_path))
        file_replace(guard->visited_path, "", 0, 0600, SURVIVES_CRASH, &(struct dt_err){0});
}

void guard_count_use(struct guard *guard, int change)
{
    HOLD(&guard->lock);
    guard->uses += change;
    note_visit(guard);
}

void guard_set_results_held(struct guard *guard, bool held)
{
    HOLD(&guard->lock);
    bool changes = guard->results_held != held;
    guard->results_held = held;
    if (changes)
        save(guard);
}

/* Before each merge too, or time that the other side has counted would be added again. */
static void count_time(struct guard *guard)
{
    int64_t passed_ms = clock_ms() - guard->ticked_at;
    guard->ticked_at += passed_ms;
    guard->book.pages->elapsed_ms += guard->is_over ? 0 : passed_ms;
    Dt__Bill *bill = own_bill(guard);
    if (!bill)
        return;
    bill->counted_at_ms = clock_steady_ms();
    bill->doubt = 0;
    bill->retired = false;
    bill->granted = guard->allowance->limit;
    bill->running_ms += passed_ms;
    bill->rent += guard->allowance->rent_price * (double)passed_ms / HOUR_MS;
    bill->disk += guard->allowance->disk_price * (double)passed_ms / HOUR_MS;
}

static void take_steering(struct guard *guard, const Dt__Steering *steering)
{
    count_time(guard);
    if (steering->supervisor &&
        (guard->supervisor == steering->supervisor || !clock_left(guard->lease_until))) {
        guard->supervisor = steering->supervisor;
        guard->lease_until = steering->resign ? 0 : clock_after(LEASE_MS);
    }
    book_merge(&guard->book, steering->book);
    if (!steering->allowance || !*steering->allowance->machine)
        return;
    if (steering->book)
        replace_unread(guard);
    bool is_first = !guard->allowance;
    pool_free(&guard->allowance_pool);
    guard->allowance = message_copy(&guard->allowance_pool, steering->allowance);
    if (bill_total(own_bill(guard)) < guard->allowance->limit - guard->allowance->reserve)
        guard->was_spent_at_boot = false;
    if (is_first)
        save(guard);
}

void guard_steer(struct guard *guard, const Dt__Steering *steering, Dt__Standing *standing,
                 struct pool *pool)
{
    HOLD(&guard->lock);
    bool same_run = text_equal(steering->run_id, guard->book.pages->run_id);
    if (steering->supervisor)
        note_visit(guard);
    if (same_run)
        take_steering(guard, steering);
    standing->has_lease =
        same_run && steering->supervisor && guard->supervisor == steering->supervisor;
    standing->book = book_extract(&guard->book, same_run ? steering->events_known : 0, pool);
    standing->event_count = (uint32_t)guard->book.pages->n_events;
    standing->limit = guard->allowance ? guard->allowance->limit : 0;
    standing->can_release = file_exists(guard->release_path);
}

static void count_traffic(struct guard *guard, const Dt__Traffic *traffic)
{
    double received = fmax(traffic->received_bytes - guard->received, 0);
    double sent = fmax(traffic->sent_bytes - guard->sent, 0);
    guard->received += received;
    guard->sent += sent;
    const Dt__Allowance *prices = guard->allowance;
    if (prices)
        own_bill(guard)->traffic +=
            (received * prices->price_per_gb_in + sent * prices->price_per_gb_out) / 1e9;
}

/* With its accounts lost it cannot keep to a limit, unless the owner soon brings them. */
static bool must_assume_spent(const struct guard *guard, const Dt__Policy *policy)
{
    if (!policy || !(guard->is_book_unread || guard->is_record_unread))
        return false;
    int64_t patience_ms =
        MIN(FIRST_CALL_MS, policy->idle_timeout_ms ? policy->idle_timeout_ms : NEVER);
    bool has_limit = policy->budget > 0 || policy->time_limit_ms;
    return has_limit && clock_ms() - guard->booted_at >= patience_ms;
}

/* Whoever starts a machine for the results of an ended job has chosen to pay for them. */
static bool is_being_fetched(const struct guard *guard)
{
    bool is_in_use = clock_ms() - guard->used_at < BETWEEN_CALLS_MS;
    return guard->is_wanted &&
           (guard->was_spent_at_boot || (!guard->has_seen_job_run && is_in_use));
}

static enum remedy judge(struct guard *guard, const struct job_condition *job,
                         const Dt__Traffic *traffic, const char **why)
{
    AUTO(pool_free) struct pool pool = {0};
    HOLD(&guard->lock);
    count_time(guard);
    count_traffic(guard, traffic);
    guard->judged_at = clock_ms();
    guard->is_over = job->over;
    guard->has_seen_job_run |= !job->over;
    if (guard->uses) /* one call may stage data for hours */
        note_visit(guard);
    int64_t by_hand_at = watchdog_used_by_hand_at(&guard->watchdog);
    if (by_hand_at != guard->by_hand_at)
        guard->used_at = clock_ms();
    guard->by_hand_at = by_hand_at;
    struct circumstances now = {
        .spent = own_bill(guard) ? bill_total(own_bill(guard)) : 0,
        .elapsed_ms = guard->book.pages->elapsed_ms,
        .over = job->over,
        .failed = job->failed,
        .quiet_ms = guard->uses || clock_left(guard->awaits_call_until)
                        ? 0
                        : clock_ms() - MAX(guard->used_at, job->active_at),
        .is_being_fetched = is_being_fetched(guard),
        .holds_nothing = !by_hand_at && (!job->has_run || (job->over && guard->results_held)),
    };
    enum remedy remedy = allowance_judge(job->policy, guard->allowance, &now, why);
    if (remedy > STOP_JOB &&
        (file_is_absent(guard->release_path) || clock_left(guard->release_at))) {
        Dt__Policy without_release = *job->policy;
        without_release.idle_timeout_ms = 0;
        remedy = allowance_judge(&without_release, guard->allowance, &now, why);
    }
    if (remedy == CARRY_ON && !job->over && must_assume_spent(guard, job->policy)) {
        remedy = STOP_JOB;
        *why = "the node cannot read its record of what has been spent";
    }
    if (remedy > STOP_JOB && !guard->release_at)
        book_note(&guard->book, DT__EVENT_KIND__EVENT_RELEASED,
                  pool_printf(&pool, "machine %s %s itself: %s",
                              guard->allowance ? guard->allowance->machine : "",
                              remedy == STOP_MACHINE ? "stopped" : "destroyed", *why));
    if (remedy > STOP_JOB)
        guard->release_at = clock_after(RELEASE_AGAIN_MS);
    bool is_counting = guard->allowance || (job->policy && !job->over);
    /* The next agent would take a jump of the clock for time that the machine was stopped. */
    bool is_stale = clock_ms() - guard->saved_at >= SAVE_EVERY_MS ||
                    clock_set_ahead_ms() - guard->saved_set_ahead_ms >= SAVE_EVERY_MS;
    if (remedy > STOP_JOB || !guard->saved_at || (is_counting && is_stale))
        save(guard);
    return remedy;
}

static void set_calling_provider(struct guard *guard, bool is_calling)
{
    HOLD(&guard->lock);
    guard->is_calling_provider = is_calling;
}

static bool call_provider(struct guard *guard, const char *program, const char *argument,
                          int64_t timeout_ms)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf output = {0};
    struct process_spec spec = {.env = env_own_list(&pool), .folder = "/"};
    struct ending ending;
    STRINGS_ADD(&pool, &spec.argv, "/bin/sh", program, argument);
    set_calling_provider(guard, true);
    bool has_worked =
        crew_capture(&spec, timeout_ms, &output, &ending) && !ending_exit_code(ending);
    set_calling_provider(guard, false);
    if (!has_worked)
        fprintf(stderr, "dtrain-agent: `%s %s` failed: %.400s\n", path_base(program), argument,
                buf_text(&output));
    return has_worked;
}

/* A supervisor that returns cannot ask a stopped machine, and would train the job again. */
static const char *choose_mark(struct guard *guard, const struct job_condition *job,
                               enum remedy remedy)
{
    HOLD(&guard->lock);
    if (!job->policy || !job->has_run || guard->is_marked_over || !file_exists(guard->mark_path))
        return NULL;
    bool is_due = job->over && !clock_left(guard->lease_until) && !clock_left(guard->mark_at);
    if (remedy != STOP_MACHINE && !is_due)
        return NULL;
    guard->mark_at = clock_after(RELEASE_AGAIN_MS);
    return job->over ? MARK_OVER : MARK_IDLE;
}

bool guard_is_alert(struct guard *guard)
{
    HOLD(&guard->lock);
    return guard->is_calling_provider || clock_ms() - guard->judged_at < STALLED_MS;
}

enum remedy guard_tick(struct guard *guard, const struct job_condition *job,
                       const Dt__Traffic *traffic, const char **why)
{
    enum remedy remedy = judge(guard, job, traffic, why);
    AUTO(pool_free) struct pool pool = {0};
    const char *mark = choose_mark(guard, job, remedy);
    if (mark && call_provider(guard, guard->mark_path, pool_printf(&pool, "%s:%s", mark, job->id),
                              MARK_TIMEOUT_MS)) {
        HOLD(&guard->lock);
        guard->is_marked_over = job->over;
    }
    if (remedy > STOP_JOB)
        call_provider(guard, guard->release_path, remedy == STOP_MACHINE ? "stop" : "destroy",
                      RELEASE_TIMEOUT_MS);
    return remedy;
}
