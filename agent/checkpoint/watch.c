/* The thread that notices saves and takes snapshots of them. It alone prunes the cache. */
#include "agent/checkpoint/internal.h"

#include <string.h>

#include "agent/checkpoint/tracker.h"
#include "agent/workspace/bulk.h"
#include "common/text.h"
#include "common/units.h"

#define BUSY_LOOK_MS 20
#define IDLE_LOOK_MS 100
#define RETRY_MS SECONDS(5)
#define UNKEPT_TOO_LONG_MS MINUTES(10)
#define LEAST_STARVED_MS SECONDS(10)
#define UNREAD_BULK_MS MINUTES(1) /* of quiet, for a download to be read or unpacked */
#define READ_BULK_MS MINUTES(30)  /* for a first step, which shows that it is bulk */
/* A version of which only logs are new is made less often the more it costs. */
#define LOG_PAUSE_PER_FILE_MS 8
#define LOG_COST_FACTOR 30

enum {
    COPYING_TRIES = 5 /* of files that change meanwhile */
};

struct watcher {
    struct checkpoints *checkpoints;
    struct pool scope_pool;
    struct scope scope;
    uint64_t scope_changes;
    struct tracker *tracker; /* NULL where another agent looks after the folder */
    struct tracker_view unwatched;
    uint32_t attempt, last_id, finished, judged;
    int64_t retry_at, logs_due_at;
    int64_t unjudged_since, unkept_since; /* the first save after the last of those; or 0 */
    int64_t bulk_until;
    uint64_t bulk_changes;
    bool has_offered, has_failed;
    char complaint[sizeof(struct dt_err)], told_of[FILE_PATH_LIMIT + 1];
};

/* What the other threads decide, as it was at one moment. */
struct situation {
    struct workers_state workers;
    struct steps steps;
    uint32_t attempt, request, judged;
    int64_t began_at, ending_since;
    uint64_t scope_changes;
    bool hungry, awaits_bulk;
};

static struct situation look(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    const Dt__CheckpointOrder *order = checkpoints->order;
    struct situation now = {standalone_all_workers(checkpoints),
                            checkpoints->steps,
                            checkpoints->attempt,
                            order->request,
                            order->judged_snapshot,
                            checkpoints->began_at,
                            checkpoints->ending_since,
                            checkpoints->scope_changes,
                            order->hungry,
                            checkpoints->awaits_bulk};
    now.workers.any_stopped |= checkpoints->was_signalled;
    return now;
}

static const struct tracker_view *view_of(const struct watcher *watcher)
{
    return watcher->tracker ? tracker_view(watcher->tracker) : &watcher->unwatched;
}

static void complain(struct watcher *watcher, const char *why)
{
    if (!text_equal(watcher->complaint, why))
        spool_note(watcher->checkpoints->spool, "checkpoints are NOT being kept: %s", why);
    text_copy(watcher->complaint, sizeof watcher->complaint, why);
}

/* Once, until it is another file's turn. */
static void tell_of_file(struct watcher *watcher, const char *path, const char *what)
{
    if (path && !text_equal(watcher->told_of, path))
        spool_note(watcher->checkpoints->spool, "%s %s", path, what);
    if (path)
        text_copy(watcher->told_of, sizeof watcher->told_of, path);
}

static void note_problem(struct watcher *watcher, uint32_t request, const struct dt_err *err)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    complain(watcher, err->msg);
    HOLD(&checkpoints->lock);
    text_copy(checkpoints->problem, sizeof checkpoints->problem, err->msg);
    checkpoints->problem_request = request;
    checkpoints_wake(checkpoints);
}

/* With the lock held. */
static void drop_snapshots(struct checkpoints *checkpoints, size_t left)
{
    while (checkpoints->snapshot_count > left) {
        pool_free(&checkpoints->snapshots[0].pool);
        memmove(checkpoints->snapshots, checkpoints->snapshots + 1,
                --checkpoints->snapshot_count * sizeof(struct snapshot));
        checkpoints->wants_pruning = true;
    }
}

static void prune(struct watcher *watcher, bool is_short_of_room)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    AUTO(pool_free) struct pool pool = {0};
    struct checkpoint_cache_keep keep = {is_short_of_room ? 1 : checkpoints->settings->keep,
                                         is_short_of_room, .files = {0}};
    monitor_lock(&checkpoints->lock);
    checkpoints->wants_pruning = false;
    const Dt__CheckpointOrder *order = checkpoints->order;
    const Dt__CheckpointSettings *settings = checkpoints->settings;
    /* Until the job has saved again, it may have to go back to what the laptop sent. */
    bool has_saved_since = checkpoints->known.sequence && checkpoints->base &&
                           !version_same_save(&checkpoints->known, checkpoints->base->version);
    Dt__Version *own[] = {order->fetch,
                          has_saved_since ? NULL : settings->awaited,
                          has_saved_since ? NULL : settings->earlier,
                          &checkpoints->fetching,
                          &checkpoints->lent,
                          &checkpoints->moving};
    for (size_t i = 0; i < COUNT_OF(own); i++)
        POOL_APPEND(&pool, keep.versions, keep.version_count, version_copy(&pool, own[i]));
    for (size_t i = 0; i < order->n_keep; i++)
        POOL_APPEND(&pool, keep.versions, keep.version_count, version_copy(&pool, order->keep[i]));
    monitor_unlock(&checkpoints->lock);
    for (size_t i = 0; i < checkpoints->snapshot_count; i++)
        for (size_t k = 0; k < checkpoints->snapshots[i].files.count; k++)
            file_list_add(&pool, &keep.files, checkpoints->snapshots[i].files.files[k]);
    struct dt_err err;
    if (!checkpoints->shares_folder && checkpoint_cache_prune(checkpoints->cache, &keep, &err) < 0)
        tell_of_file(watcher, checkpoints->cache, pool_printf(&pool, "is not tidied: %s", err.msg));
    HOLD(&checkpoints->lock);
    checkpoints->holdings_stale = true;
}

static struct snapshot *newest_snapshot(struct checkpoints *checkpoints)
{
    return checkpoints->snapshot_count ? &checkpoints->snapshots[checkpoints->snapshot_count - 1]
                                       : NULL;
}

/* Nothing else changes these while an attempt runs, or before the first is restored. */
static struct known_files known_files(struct checkpoints *checkpoints, struct file_list committed)
{
    HOLD(&checkpoints->lock);
    const struct snapshot *newest = newest_snapshot(checkpoints);
    return (struct known_files){{newest ? newest->files : (struct file_list){0}, committed,
                                 manifest_files(checkpoints->placed)}};
}

static int copy_aside(struct watcher *watcher, struct file_list committed,
                      struct snapshot *snapshot, struct dt_err *err)
{
    struct known_files known = known_files(watcher->checkpoints, committed);
    const char *unsteady = NULL;
    snapshot->files = tracker_files(watcher->tracker, &snapshot->pool);
    int result = snapshot_copy(watcher->checkpoints, &known, snapshot, &unsteady, err);
    tell_of_file(watcher, unsteady,
                 "cannot be read consistently yet, so its latest state is not kept");
    return result;
}

/* Of the files as they were last seen. `snapshot` has what is known of it beforehand. */
static int take_snapshot(struct watcher *watcher, struct snapshot snapshot,
                         struct file_list committed, struct dt_err *err)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    const struct tracker_view *view = view_of(watcher);
    snapshot.id = ++watcher->last_id;
    snapshot.since = view->settle.changed_at;
    snapshot.saved_changes = view->saved_changes;
    snapshot.other_changes = view->other_changes;
    snapshot.writes_at = clock_ms();
    monitor_lock(&checkpoints->lock);
    checkpoints->is_copying_aside = true;
    monitor_unlock(&checkpoints->lock);
    bool has_files = watcher->tracker && snapshot.found != DT__FOUND__FOUND_TORN &&
                     snapshot.found != DT__FOUND__FOUND_CLEAN;
    if (has_files)
        tracker_writes(watcher->tracker, &snapshot.pool, snapshot.writes_at, &snapshot.writes,
                       &snapshot.write_count);
    int result = has_files ? copy_aside(watcher, committed, &snapshot, err) : 0;
    if (result < 0 && err->code == DT_ELIMIT) {
        prune(watcher, true);
        result = copy_aside(watcher, committed, &snapshot, err);
    }
    int64_t cost_ms = clock_ms() - snapshot.writes_at;
    if (watcher->unjudged_since) /* time spent copying is no sign of restless files */
        watcher->unjudged_since += cost_ms;
    HOLD(&checkpoints->lock);
    checkpoints->is_copying_aside = false;
    if (result < 0) {
        checkpoints->wants_pruning = true;
        pool_free(&snapshot.pool);
        return -1;
    }
    const struct snapshot *before = newest_snapshot(checkpoints);
    bool is_of_logs = before && before->saved_changes == snapshot.saved_changes;
    watcher->logs_due_at = clock_after(
        MAX(view->settle.settle_ms, (int64_t)snapshot.files.count * LOG_PAUSE_PER_FILE_MS +
                                        (is_of_logs ? cost_ms * LOG_COST_FACTOR : 0)));
    *watcher->complaint = *checkpoints->problem = '\0';
    watcher->unkept_since = 0;
    drop_snapshots(checkpoints, KEPT_SNAPSHOTS - 1);
    checkpoints->snapshots[checkpoints->snapshot_count++] = snapshot;
    checkpoints_wake(checkpoints);
    return 0;
}

static int look_at_files(struct watcher *watcher, struct situation now,
                         enum thoroughness thoroughness, struct dt_err *err)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    if (!watcher->tracker)
        return 0;
    if (now.scope_changes != watcher->scope_changes) {
        watcher->scope_changes = now.scope_changes;
        pool_free(&watcher->scope_pool);
        watcher->scope = checkpoints_scope(checkpoints, &watcher->scope_pool);
        tracker_set_scope(watcher->tracker, &watcher->scope);
    }
    uint64_t before = view_of(watcher)->saved_changes;
    int result = tracker_look(watcher->tracker, now.steps, thoroughness, err);
    if (view_of(watcher)->saved_changes == before)
        return result;
    if (!watcher->unjudged_since)
        watcher->unjudged_since = clock_ms();
    if (!watcher->unkept_since)
        watcher->unkept_since = clock_ms();
    HOLD(&checkpoints->lock);
    checkpoints->saved_at = clock_ms();
    return result;
}

/* If the saved files are still as in the newest snapshot, brings that up to date. Returns whether
 * it will do. */
static bool renew(struct watcher *watcher, struct snapshot now)
{
    const struct tracker_view *view = view_of(watcher);
    HOLD(&watcher->checkpoints->lock);
    struct snapshot *newest = newest_snapshot(watcher->checkpoints);
    if (!newest || newest->saved_changes != view->saved_changes)
        return false;
    bool has_new_logs = newest->other_changes != view->other_changes;
    if (has_new_logs && now.request != newest->request)
        return false;
    if (now.request != newest->request)
        checkpoints_wake(watcher->checkpoints);
    watcher->unkept_since = 0;
    newest->until = now.until;
    newest->request = now.request;
    newest->steps = now.steps;
    return !has_new_logs || clock_left(watcher->logs_due_at);
}

/* Until the first step, a large new folder may be a data set, which is not to be copied. */
static bool may_be_bulk(struct watcher *watcher, struct situation now)
{
    const struct tracker_view *view = view_of(watcher);
    if (!now.awaits_bulk || view->new_bytes < BULK_BYTES || view->has_saved_again)
        return false;
    if (watcher->bulk_changes != view->saved_changes || !clock_left(watcher->bulk_until)) {
        AUTO(pool_free) struct pool pool = {0};
        struct bulk_found found;
        struct dt_err err;
        int64_t from = (clock_wall_ms() - (clock_ms() - now.began_at)) * 1000000;
        watcher->bulk_changes = view->saved_changes;
        watcher->bulk_until = 0;
        if (bulk_find(&pool, &watcher->scope, watcher->scope.named, from, INT64_MAX, &found, &err) <
            0)
            return false; /* when in doubt, keep */
        if (found.count)
            watcher->bulk_until = now.began_at + READ_BULK_MS;
        else if (found.has_unread)
            watcher->bulk_until = view->settle.changed_at + UNREAD_BULK_MS;
    }
    return clock_left(watcher->bulk_until);
}

static void look_for_starvation(struct watcher *watcher, struct situation now)
{
    int64_t settle_ms = view_of(watcher)->settle.settle_ms;
    bool is_judged = now.judged != watcher->judged;
    bool is_starved = watcher->unjudged_since &&
                      clock_ms() - watcher->unjudged_since > MAX(LEAST_STARVED_MS, 3 * settle_ms);
    if (watcher->tracker && (is_judged || is_starved)) {
        tell_of_file(
            watcher, tracker_review_restless(watcher->tracker, !is_judged),
            "is rewritten all the time, so it is kept as it comes and no save waits for it");
        watcher->unjudged_since = 0;
    }
    watcher->judged = now.judged;
    bool is_long_unkept = watcher->unkept_since && clock_ms() - watcher->unkept_since >
                                                       MAX(UNKEPT_TOO_LONG_MS, 2 * settle_ms);
    bool has_other_cause = *watcher->complaint || clock_left(watcher->bulk_until);
    if (is_long_unkept && !has_other_cause)
        complain(watcher, "the files that the script saves are never quiet");
}

/* Whether a worker has asked for a commit since the newest snapshot. */
static bool is_asked_for(struct checkpoints *checkpoints, uint32_t request)
{
    const struct snapshot *newest = newest_snapshot(checkpoints);
    return request != (newest ? newest->request : 0);
}

static bool is_due(struct watcher *watcher, struct situation before, struct snapshot *now)
{
    const struct tracker_view *view = view_of(watcher);
    if (is_asked_for(watcher->checkpoints, now->request)) {
        bool has_been_refused =
            now->request == watcher->checkpoints->problem_request && *watcher->complaint;
        return !has_been_refused;
    }
    int64_t still_ms = now->until - view->settle.changed_at;
    now->quiet_ms = settle_time_quiet_ms(&view->settle);
    /* A pause that is shorter than the settle time counts only while the lead wants a version. */
    bool is_short_pause = now->quiet_ms != view->settle.settle_ms;
    if (still_ms < now->quiet_ms || clock_left(watcher->retry_at) ||
        (is_short_pause && !before.hungry))
        return false;
    if (view->being_saved && still_ms >= view->settle.settle_ms + RETRY_MS / 5)
        tell_of_file(
            watcher, view->being_saved,
            "is still open for writing, so the save that it may be part of is not kept yet");
    return !view->being_saved && !may_be_bulk(watcher, before);
}

/* `before` was seen before the look, so a worker that died during it changes nothing in it. */
static void observe(struct watcher *watcher, struct situation before)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    struct snapshot now = {.request = before.request, .until = clock_ms(), .steps = before.steps};
    struct dt_err err;
    if (look_at_files(watcher, before, AS_NOTICED, &err) < 0) {
        note_problem(watcher, before.request, &err);
        return;
    }
    look_for_starvation(watcher, before);
    bool is_asked = is_asked_for(checkpoints, now.request);
    if (is_asked && look_at_files(watcher, before, WITH_A_WALK, &err) < 0) {
        note_problem(watcher, before.request, &err);
        return;
    }
    bool is_ending = !is_asked && look(checkpoints).ending_since;
    if (is_ending || renew(watcher, now) || !is_due(watcher, before, &now))
        return;
    uint64_t changes = view_of(watcher)->saved_changes;
    int result = is_asked ? 0 : look_at_files(watcher, before, BEFORE_COPYING, &err);
    if (result == 0 && view_of(watcher)->saved_changes != changes)
        return;
    if (result == 0 && is_asked && watcher->tracker)
        tracker_let_open_files_stand(watcher->tracker);
    now.quiet_ms = settle_time_quiet_ms(&view_of(watcher)->settle);
    if (result == 0)
        result = take_snapshot(watcher, now, (struct file_list){0}, &err);
    if (result < 0 && err.code != DT_ESTATE) {
        note_problem(watcher, before.request, &err);
        watcher->retry_at = clock_after(RETRY_MS);
    }
}

static void save_record(struct watcher *watcher)
{
    struct dt_err err;
    AUTO(pool_free) struct pool pool = {0};
    if (cache_record_save(watcher->checkpoints, &err) < 0)
        tell_of_file(watcher, watcher->checkpoints->cache,
                     pool_printf(&pool, "fails: %s", err.msg));
}

static void note_how_it_was_left(struct watcher *watcher)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    AUTO(pool_free) struct pool pool = {0};
    uint64_t fingerprint =
        watcher->tracker
            ? cache_record_fingerprint(&watcher->scope, tracker_files(watcher->tracker, &pool))
            : 0;
    int64_t now = checkpoints->spec->standalone ? clock_wall_ms() * 1000000
                                                : workspace_now(&checkpoints->node->workspace);
    monitor_lock(&checkpoints->lock);
    checkpoints->record.fingerprint = fingerprint;
    checkpoints->record.left_at = now;
    checkpoints->record.step = checkpoints->steps.wrap ? 0 : checkpoints->steps.latest;
    monitor_unlock(&checkpoints->lock);
    save_record(watcher);
}

static void note_unkept_save(struct watcher *watcher, bool was_copied)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    AUTO(pool_free) struct pool pool = {0};
    struct unkept_save unkept;
    struct dt_err err;
    if (!watcher->tracker || checkpoints_are_closed(checkpoints))
        return;
    struct file_list files =
        was_copied ? newest_snapshot(checkpoints)->files : tracker_files(watcher->tracker, &pool);
    if (unkept_find(checkpoints, files, &pool, &unkept, &err) < 0) {
        dt_err_prefix(&err, "cannot read its checkpoints");
        watcher->has_failed = true;
        checkpoints_fail(checkpoints, &err);
        return;
    }
    HOLD(&checkpoints->lock);
    text_copy(checkpoints->unkept_save, sizeof checkpoints->unkept_save, unkept.path);
    checkpoints->unkept_ms = unkept.work_ms;
    checkpoints->last_kept_save = unkept.last_kept_save;
}

/* Something other than a worker may still be writing, so this is tried a few times. */
static void observe_the_end(struct watcher *watcher, struct situation now)
{
    struct dt_err err = {.code = DT_ESTATE};
    int result = -1;
    for (int tries = 0; result < 0 && err.code == DT_ESTATE && tries < COPYING_TRIES; tries++) {
        if (look_at_files(watcher, now, WITH_A_WALK, &err) < 0)
            break;
        if (watcher->tracker)
            tracker_note_end(watcher->tracker, now.ending_since ? now.ending_since : clock_ms());
        struct snapshot last = {.request = now.request,
                                .until = clock_ms(),
                                .final = true,
                                .workers = now.workers,
                                .steps = now.steps};
        result = take_snapshot(watcher, last, (struct file_list){0}, &err);
    }
    note_unkept_save(watcher, result == 0);
    if (result < 0 && !checkpoints_are_closed(watcher->checkpoints))
        note_problem(watcher, now.request, &err);
    note_how_it_was_left(watcher);
}

static void watch_anew(struct watcher *watcher, struct file_list committed)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    int64_t settle_ms =
        checkpoints->settings->settle_ms < 0 ? NEVER / 8 : checkpoints->settings->settle_ms;
    tracker_free(watcher->tracker);
    pool_free(&watcher->scope_pool);
    *watcher =
        (struct watcher){checkpoints, .attempt = watcher->attempt, .last_id = watcher->last_id,
                         .unwatched.settle = {settle_ms, .changed_at = clock_ms()}};
    watcher->scope_changes = look(checkpoints).scope_changes;
    watcher->scope = checkpoints_scope(checkpoints, &watcher->scope_pool);
    if (!checkpoints->shares_folder)
        watcher->tracker = tracker_new(
            &watcher->scope, known_files(checkpoints, committed).lists[2], committed, settle_ms);
}

static void begin_attempt(struct watcher *watcher, uint32_t attempt)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    watcher->attempt = attempt;
    watch_anew(watcher, (struct file_list){0});
    HOLD(&checkpoints->lock);
    drop_snapshots(checkpoints, 0);
    *checkpoints->problem = '\0';
    checkpoints->snapshots_of = attempt;
}

/* What an earlier agent or job left, for the lead to judge before anything is restored over it. */
static int offer_what_was_found(struct watcher *watcher, struct situation now, struct dt_err *err)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    AUTO(pool_free) struct pool pool = {0};
    struct manifests versions = {0};
    if (!checkpoints->shares_folder &&
        checkpoint_cache_manifests(&pool, checkpoints->cache, &versions, err) < 0)
        return -1;
    struct file_list committed = places_share(
        &pool,
        manifest_in_layout(&pool, versions.count ? versions.items[0] : NULL, &checkpoints->layout),
        checkpoints->record.position);
    watch_anew(watcher, committed);
    now.steps.latest = checkpoints->record.step;
    struct snapshot found = {.final = true, .found = DT__FOUND__FOUND_CLEAN};
    if (look_at_files(watcher, now, WITH_A_WALK, err) < 0)
        return -1;
    bool is_first_attempt = now.workers.awaited == 1 && checkpoints->spec->least_attempt <= 1;
    if (watcher->tracker) {
        tracker_note_end(watcher->tracker, 0);
        found.found = record_compare(checkpoints, &watcher->scope,
                                     tracker_files(watcher->tracker, &pool), is_first_attempt);
    }
    found.workers.has_succeeded = checkpoints->record.has_succeeded;
    found.workers.any_stopped = true; /* for all that is known */
    return take_snapshot(watcher, found, committed, err);
}

static void offer_or_fail(struct watcher *watcher, struct situation now)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    struct dt_err err = {.code = DT_ESTATE};
    int result = -1;
    for (int tries = 0; result < 0 && err.code == DT_ESTATE && tries < COPYING_TRIES; tries++)
        result = offer_what_was_found(watcher, now, &err);
    watcher->has_offered = true;
    if (result == 0)
        note_unkept_save(watcher, true);
    if (result == 0 || checkpoints_are_closed(checkpoints))
        return;
    /* The lead decides what becomes of files that have never fitted. */
    if (err.code == DT_ELIMIT && checkpoints->record.attempt) {
        note_unkept_save(watcher, false);
        note_problem(watcher, 0, &err);
        return;
    }
    dt_err_prefix(&err, "cannot take up the job's files");
    watcher->has_failed = true;
    checkpoints_fail(checkpoints, &err);
}

/* So that no later lead judges them again, with less to go by. */
static void note_if_judged(struct watcher *watcher, struct situation now)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    monitor_lock(&checkpoints->lock);
    struct snapshot *last = newest_snapshot(checkpoints);
    bool is_judged = last && last->final && !last->found && now.judged >= last->id &&
                     !checkpoints->is_restoring && checkpoints->attempt == watcher->attempt;
    if (is_judged)
        checkpoints->record.left = last->found =
            *checkpoints->order->doubted ? DT__FOUND__FOUND_TORN : DT__FOUND__FOUND_CLEAN;
    monitor_unlock(&checkpoints->lock);
    if (!is_judged)
        return;
    save_record(watcher);
    HOLD(&checkpoints->lock);
    checkpoints->recorded_snapshot = last->id;
    checkpoints_wake(checkpoints);
}

static bool has_outlived_its_verdict(struct watcher *watcher, struct situation now)
{
    const struct snapshot *last = newest_snapshot(watcher->checkpoints);
    return now.workers.has_succeeded && last && last->final &&
           !workers_have_finished(last->workers);
}

static void step(struct watcher *watcher)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    struct situation now = look(checkpoints);
    if (now.attempt != watcher->attempt)
        begin_attempt(watcher, now.attempt);
    if (now.attempt && now.workers.busy && now.attempt != watcher->finished) {
        checkpoints_sample_link(checkpoints);
        observe(watcher, now);
        return;
    }
    if (now.attempt && (now.attempt != watcher->finished || has_outlived_its_verdict(watcher, now)))
        observe_the_end(watcher, now);
    watcher->finished = now.attempt;
    if (now.attempt)
        note_if_judged(watcher, now);
    else if (now.workers.awaited && !watcher->has_offered)
        offer_or_fail(watcher, now);
    HOLD(&checkpoints->lock);
    if (!checkpoints->is_done && watcher->finished && watcher->finished == checkpoints->attempt) {
        checkpoints->is_done = true;
        checkpoints_wake(checkpoints);
    }
    if (checkpoints->idle_for != now.workers.awaited && !watcher->has_failed) {
        if (now.workers.awaited)
            standalone_forget_failures(checkpoints);
        checkpoints->idle_for = now.workers.awaited;
        checkpoints_wake(checkpoints);
    }
}

static bool wants_pruning(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    while (checkpoints->snapshot_count > 1 &&
           checkpoints->snapshots[0].id < checkpoints->order->judged_snapshot)
        drop_snapshots(checkpoints, checkpoints->snapshot_count - 1);
    return checkpoints->wants_pruning && !checkpoints->closed;
}

static int64_t next_pause(const struct watcher *watcher)
{
    const struct settle_time *settle = &view_of(watcher)->settle;
    if (!watcher->attempt || watcher->finished == watcher->attempt)
        return NEVER / 4; /* until it is woken */
    return clock_ms() - settle->changed_at < MIN(settle->settle_ms, RETRY_MS) ? BUSY_LOOK_MS
                                                                              : IDLE_LOOK_MS;
}

void checkpoints_watch(struct checkpoints *checkpoints)
{
    if (checkpoints->fault.code) {
        checkpoints_fail(checkpoints, &checkpoints->fault);
        return;
    }
    struct watcher watcher = {.checkpoints = checkpoints};
    uint64_t seen = 0;
    for (int64_t pause_ms = 0; checkpoints_pause(checkpoints, &seen, pause_ms);) {
        pthread_mutex_lock(&checkpoints->node->watching);
        if (!checkpoints_are_closed(checkpoints))
            step(&watcher);
        if (wants_pruning(checkpoints))
            prune(&watcher, false);
        pthread_mutex_unlock(&checkpoints->node->watching);
        pause_ms = next_pause(&watcher);
    }
    tracker_free(watcher.tracker);
    pool_free(&watcher.scope_pool);
}
