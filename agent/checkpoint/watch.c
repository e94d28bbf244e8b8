/* The thread that notices saves and takes snapshots of them. It alone prunes the vault. */
#include "agent/checkpoint/internal.h"

#include <string.h>

#include "agent/checkpoint/rhythm.h"
#include "common/text.h"
#include "proto/checkpoint_names.h"

#define BUSY_SCAN_MS 20
#define IDLE_SCAN_MS 250
#define SCAN_COST_FACTOR 30 /* a large folder is looked at less often */
#define LEAST_LOG_QUIET_MS SECONDS(5)
#define RETRY_MS SECONDS(5)
#define UNKEPT_TOO_LONG_MS MINUTES(10)

struct watcher {
    struct checkpoints *checkpoints;
    struct pool pool; /* of `last` */
    struct scan last;
    struct rhythm rhythm;
    struct side_logs logs;
    int64_t unkept_since; /* the first change after the newest snapshot, or 0 */
    uint32_t attempt, last_id, finished;
    int64_t retry_at;
    bool was_open;
    char complaint[sizeof(struct dt_err)];
};

/* What the other threads decide, as it was at one moment. */
struct situation {
    struct workers_state workers;
    uint32_t attempt, request;
    bool hungry;
};

static struct situation look(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    return (struct situation){alone_all_workers(checkpoints), checkpoints->attempt,
                              checkpoints->order->request, checkpoints->order->hungry};
}

static void complain(struct watcher *watcher, const char *why)
{
    if (!text_equal(watcher->complaint, why))
        spool_note(watcher->checkpoints->spool, "checkpoints are NOT being kept: %s", why);
    text_copy(watcher->complaint, sizeof watcher->complaint, why);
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

static void prune(struct checkpoints *checkpoints, size_t versions)
{
    AUTO(pool_free) struct pool pool = {0};
    struct vault_keep keep = {.newest = versions};
    monitor_lock(&checkpoints->lock);
    checkpoints->wants_pruning = false;
    const Dt__CheckpointOrder *order = checkpoints->order;
    Dt__Version *own[] = {order->fetch, checkpoints->settings->awaited, &checkpoints->fetching,
                          &checkpoints->lent, &checkpoints->moving};
    for (size_t i = 0; i < COUNT_OF(own) + order->n_keep; i++)
        POOL_APPEND(
            &pool, keep.versions, keep.version_count,
            version_copy(&pool, i < COUNT_OF(own) ? own[i] : order->keep[i - COUNT_OF(own)]));
    monitor_unlock(&checkpoints->lock);
    for (size_t i = 0; i < checkpoints->snapshot_count; i++)
        for (size_t k = 0; k < checkpoints->snapshots[i].files.count; k++)
            file_list_add(&pool, &keep.files, checkpoints->snapshots[i].files.files[k]);
    if (!checkpoints->is_passenger)
        vault_prune(checkpoints->vault, &keep);
    HOLD(&checkpoints->lock);
    checkpoints->holdings_stale = true;
}

static struct snapshot *newest_snapshot(struct checkpoints *checkpoints)
{
    return checkpoints->snapshot_count ? &checkpoints->snapshots[checkpoints->snapshot_count - 1]
                                       : NULL;
}

static struct file_list copy_list(struct pool *pool, struct file_list files)
{
    struct file_list copy = {0};
    for (size_t i = 0; i < files.count; i++)
        file_list_add(pool, &copy, message_copy(pool, files.files[i]));
    return copy;
}

static struct file_list known_files(struct checkpoints *checkpoints, struct pool *pool)
{
    HOLD(&checkpoints->lock);
    const struct snapshot *newest = newest_snapshot(checkpoints);
    return newest ? newest->files : copy_list(pool, manifest_files(checkpoints->base));
}

/* Of the folder as it was last seen. `snapshot` has what is known of it beforehand. */
static int take_snapshot(struct watcher *watcher, struct snapshot snapshot, struct dt_err *err)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    AUTO(pool_free) struct pool pool = {0};
    struct file_list known = known_files(checkpoints, &pool);
    snapshot.id = ++watcher->last_id;
    snapshot.since = watcher->rhythm.changed_at;
    snapshot.fingerprint = watcher->last.fingerprint;
    if (snapshot.found != DT__FOUND__FOUND_TORN && !checkpoints->is_passenger)
        snapshot.files = copy_list(&snapshot.pool, watcher->last.files);
    monitor_lock(&checkpoints->lock);
    checkpoints->is_copying_aside = true;
    monitor_unlock(&checkpoints->lock);
    int result = snapshot_copy(checkpoints, known, &snapshot, err);
    if (result < 0 && err->code == DT_ELIMIT) {
        prune(checkpoints, 1);
        result = snapshot_copy(checkpoints, known, &snapshot, err);
    }
    HOLD(&checkpoints->lock);
    checkpoints->is_copying_aside = false;
    checkpoints->active_at = clock_ms();
    if (result < 0) {
        checkpoints->wants_pruning = true;
        pool_free(&snapshot.pool);
        return -1;
    }
    *watcher->complaint = '\0';
    watcher->unkept_since = 0;
    drop_snapshots(checkpoints, KEPT_SNAPSHOTS - 1);
    checkpoints->snapshots[checkpoints->snapshot_count++] = snapshot;
    checkpoints_wake(checkpoints);
    return 0;
}

/* A file that has only grown, or has been there all along, is no new save. */
static void note_rhythm(struct watcher *watcher, const struct scan *scan, int64_t now)
{
    int64_t pause_ms = now - watcher->rhythm.changed_at;
    rhythm_note_change(&watcher->rhythm, now);
    watcher->unkept_since = watcher->unkept_since ? watcher->unkept_since : now;
    for (size_t i = 0; i < scan->files.count; i++) {
        const Dt__File *file = scan->files.files[i];
        const Dt__File *before = file_list_find(&watcher->last.files, file->path);
        bool has_grown = before && file->size > before->size && pause_ms < IDLE_SCAN_MS;
        if (before && before->stamp == file->stamp)
            continue;
        rhythm_note_file(&watcher->rhythm, name_shape(file->path), !has_grown);
        if (before)
            side_logs_note_change(&watcher->logs, watcher->checkpoints->folder, file);
    }
}

static int rescan(struct watcher *watcher, struct dt_err *err)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    AUTO(pool_free) struct pool pool = {0};
    struct scan scan;
    if (scan_folder(&pool, checkpoints->folder, &watcher->logs, &scan, err) < 0)
        return -1;
    if (scan.fingerprint == watcher->last.fingerprint)
        return 0;
    note_rhythm(watcher, &scan, clock_ms());
    struct pool older = watcher->pool;
    watcher->pool = pool;
    watcher->last = scan;
    pool = older;
    HOLD(&checkpoints->lock);
    checkpoints->active_at = clock_ms();
    return 0;
}

/* If the folder is still as in the newest snapshot, brings that up to date. */
static bool renew(struct watcher *watcher, struct snapshot now)
{
    HOLD(&watcher->checkpoints->lock);
    struct snapshot *newest = newest_snapshot(watcher->checkpoints);
    if (!newest || newest->fingerprint != watcher->last.fingerprint)
        return false;
    if (now.final != newest->final || now.request != newest->request)
        checkpoints_wake(watcher->checkpoints);
    watcher->unkept_since = 0;
    newest->until = now.until;
    newest->final = now.final;
    newest->request = now.request;
    return true;
}

/* It is taken to have been finished if it is as large as the last file of its kind. */
static bool was_cut_short(struct watcher *watcher)
{
    AUTO(pool_free) struct pool pool = {0};
    struct file_list known = known_files(watcher->checkpoints, &pool);
    HOLD(&watcher->checkpoints->lock);
    const Dt__File *file = file_list_find(&watcher->last.files, watcher->checkpoints->cut_short);
    for (size_t i = 0; file && i < known.count; i++)
        if (name_shape(known.files[i]->path) == name_shape(file->path) &&
            known.files[i]->size <= file->size)
            return false;
    return file;
}

/* A writer may have been killed just now and its file closed with it, so one more look follows. */
static bool is_being_written(struct watcher *watcher, int64_t quiet_ms)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *folder = watcher->checkpoints->folder;
    const Dt__File *open = scan_find_open(&pool, folder, &watcher->last);
    if (open && quiet_ms >= MAX(watcher->rhythm.settle_ms, LEAST_LOG_QUIET_MS))
        side_logs_note_open(&watcher->logs, folder, open);
    bool was_open = watcher->was_open;
    watcher->was_open = open;
    return open || was_open;
}

/* `before` was seen before the scan, so a worker that died during it changes nothing in it. */
static void observe(struct watcher *watcher, struct situation before)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    struct dt_err err;
    struct snapshot now = {
        .request = before.request, .until = clock_ms(), .final = !before.workers.busy};
    if (rescan(watcher, &err) < 0) {
        complain(watcher, err.msg);
        return;
    }
    if (look(checkpoints).workers.any_failed || renew(watcher, now))
        return;
    const struct snapshot *newest = newest_snapshot(checkpoints);
    int64_t quiet_ms = now.until - watcher->rhythm.changed_at;
    now.quiet_ms = rhythm_quiet_ms(&watcher->rhythm);
    bool is_asked = now.final || now.request != (newest ? newest->request : 0);
    bool is_due =
        quiet_ms >= now.quiet_ms && (before.hungry || now.quiet_ms == watcher->rhythm.settle_ms);
    if (watcher->unkept_since &&
        now.until - watcher->unkept_since >
            MAX(UNKEPT_TOO_LONG_MS, 2 * watcher->rhythm.settle_ms) &&
        !*watcher->complaint)
        complain(watcher, "the folder is never quiet, or a file in it is always open for writing");
    if (now.final ? was_cut_short(watcher)
                  : (!is_asked && !is_due) || clock_left(watcher->retry_at))
        return;
    if (!now.final && is_being_written(watcher, quiet_ms)) {
        watcher->retry_at = clock_after(MIN(now.quiet_ms, SECONDS(1)));
    } else if (!look(checkpoints).workers.any_failed && take_snapshot(watcher, now, &err) < 0 &&
               err.code != DT_ESTATE) {
        complain(watcher, err.msg);
        watcher->retry_at = clock_after(RETRY_MS);
    }
}

static void begin_attempt(struct watcher *watcher, uint32_t attempt)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    int64_t settle_ms = checkpoints->settings->settle_ms;
    watcher->attempt = attempt;
    watcher->rhythm = (struct rhythm){.settle_ms = settle_ms < 0 ? NEVER / 4 : settle_ms};
    watcher->last.fingerprint = 0;
    watcher->unkept_since = 0;
    HOLD(&checkpoints->lock);
    drop_snapshots(checkpoints, 0);
    checkpoints->snapshots_of = attempt;
}

static void offer_what_was_found(struct watcher *watcher)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    struct dt_err err;
    struct snapshot found = {.final = true};
    int result = rescan(watcher, &err);
    if (result == 0) {
        found.found = checkpoints->is_passenger
                          ? DT__FOUND__FOUND_CLEAN
                          : record_compare(checkpoints, watcher->last.fingerprint,
                                           !watcher->last.files.count);
        result = take_snapshot(watcher, found, &err);
    }
    if (result < 0) {
        dt_err_prefix(&err, "cannot take up the checkpoints in %s", checkpoints->settings->folder);
        checkpoints->hooks.failed(checkpoints->hooks.context, err.msg);
    }
}

static void step(struct watcher *watcher)
{
    struct checkpoints *checkpoints = watcher->checkpoints;
    struct situation now = look(checkpoints);
    if (now.attempt != watcher->attempt)
        begin_attempt(watcher, now.attempt);
    if (now.attempt && now.attempt != watcher->finished) {
        observe(watcher, now);
        if (now.workers.busy)
            return;
        watcher->finished = now.attempt;
        record_save(checkpoints,
                    now.workers.any_failed || was_cut_short(watcher) ? DT__FOUND__FOUND_TORN
                                                                     : DT__FOUND__FOUND_CLEAN,
                    watcher->last.fingerprint);
    }
    bool is_first = now.workers.awaited == 1 && checkpoints->spec->least_attempt <= 1;
    if (is_first && !watcher->last_id)
        offer_what_was_found(watcher);
    HOLD(&checkpoints->lock);
    if (!checkpoints->is_done && watcher->finished && watcher->finished == checkpoints->attempt) {
        checkpoints->is_done = true;
        checkpoints_wake(checkpoints);
    }
    if (checkpoints->idle_for != now.workers.awaited &&
        (!is_first || checkpoints->snapshot_count)) {
        if (now.workers.awaited)
            alone_forget_failures(checkpoints);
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
    return checkpoints->wants_pruning;
}

void checkpoints_watch(struct checkpoints *checkpoints)
{
    struct watcher watcher = {.checkpoints = checkpoints};
    uint64_t seen = 0;
    for (int64_t pause_ms = 0; checkpoints_pause(checkpoints, &seen, pause_ms);) {
        uint32_t last_id = watcher.last_id;
        int64_t began_us = clock_us();
        step(&watcher);
        int64_t cost_ms =
            last_id == watcher.last_id ? (clock_us() - began_us) * SCAN_COST_FACTOR / 1000 : 0;
        bool is_busy =
            clock_ms() - watcher.rhythm.changed_at < MIN(watcher.rhythm.settle_ms, RETRY_MS);
        pause_ms = MIN(MAX(is_busy ? BUSY_SCAN_MS : IDLE_SCAN_MS, cost_ms), RETRY_MS);
        if (wants_pruning(checkpoints))
            prune(checkpoints, checkpoints->settings->keep);
    }
    pool_free(&watcher.pool);
}
