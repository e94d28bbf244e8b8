/* The thread that fetches versions from other members, and restores them. */
#include "agent/checkpoint/internal.h"

#define RETRY_MS 500
#define COMPLAIN_AFTER_MS SECONDS(10)
#define NO_ROOM_PAUSE_MS SECONDS(30)

struct fetcher {
    struct checkpoints *checkpoints;
    Dt__Version held; /* the last that was fetched whole */
    int64_t copy_at, failing_since;
    bool has_complained, has_doubts;
};

static void set_fetching(struct checkpoints *checkpoints, const Dt__Version *version)
{
    HOLD(&checkpoints->lock);
    version_set(&checkpoints->fetching, version);
    checkpoints_wake(checkpoints);
}

/* DT_ENOTFOUND if it is not. */
static Dt__Manifest *load_if_whole(const char *cache, const Dt__Version *version, struct pool *pool,
                                   struct dt_err *err)
{
    Dt__Manifest *manifest = checkpoint_cache_load_manifest(pool, cache, version, err);
    const Dt__Holding *holding =
        manifest ? checkpoint_cache_holding(pool, cache, manifest, err) : NULL;
    if (holding ? !holding->is_whole : err->code == DT_ENOTFOUND)
        dt_err_set(err, DT_ENOTFOUND, NULL, "no member has all of it");
    return holding_is_whole(holding) ? manifest : NULL;
}

/* A copy is finished even if a newer version comes, or a slow link would finish none. */
static Dt__Manifest *fetch(struct fetcher *fetcher, const Dt__CheckpointOrder *order,
                           struct pool *pool, struct dt_err *err)
{
    struct checkpoints *checkpoints = fetcher->checkpoints;
    Dt__Manifest *manifest = load_if_whole(checkpoints->cache, order->fetch, pool, err);
    if (manifest || err->code != DT_ENOTFOUND)
        return manifest;
    set_fetching(checkpoints, order->fetch);
    pthread_mutex_lock(&checkpoints->node->taking_version);
    for (size_t i = 0; i < order->n_sources && !manifest && !checkpoints->shares_folder; i++) {
        if (order->sources[i] >= checkpoints->spec->n_members ||
            order->sources[i] == checkpoints->position)
            continue;
        AUTO(link_free)
        struct link *link = mesh_dial(checkpoints->mesh, order->sources[i], ANY_ROUTE, err);
        AUTO(mesh_unwatch) struct watched watched = {0};
        if (!link)
            continue;
        mesh_watch(checkpoints->mesh, &watched, link->fd, WATCH_WAITING);
        if (checkpoint_cache_pull(link, checkpoints->cache, order->fetch, fetcher->has_doubts,
                                  checkpoints_taking_meter(checkpoints), err) == 0)
            manifest = load_if_whole(checkpoints->cache, order->fetch, pool, err);
        else if (err->code == DT_EPROTO)
            fetcher->has_doubts = true;
    }
    pthread_mutex_unlock(&checkpoints->node->taking_version);
    set_fetching(checkpoints, NULL);
    checkpoints_cache_changed(checkpoints);
    return manifest;
}

static int put_in_place(struct checkpoints *checkpoints, const Dt__Manifest *manifest,
                        const Dt__CheckpointOrder *order, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    manifest = manifest_in_layout(&pool, manifest, &checkpoints->layout);
    if (order->leaves_files) {
        restore_nothing(checkpoints, order->left_save, order->restore_for);
        return 0;
    }
    if (!checkpoints->shares_folder)
        return restore_files(checkpoints, manifest, order->restore_for, err);
    HOLD(&checkpoints->lock);
    checkpoints_set_base(checkpoints, manifest, NULL);
    return 0;
}

static int restore(struct checkpoints *checkpoints, const Dt__Manifest *manifest,
                   const Dt__CheckpointOrder *order, struct dt_err *err)
{
    uint32_t attempt = order->restore_for;
    monitor_lock(&checkpoints->lock);
    bool is_current = !checkpoints->closed && checkpoints->workers.awaited == attempt;
    if (is_current) {
        checkpoints->is_restoring = checkpoints->is_placing = true;
        checkpoints->restored_for = 0;
    }
    monitor_unlock(&checkpoints->lock);
    if (!is_current)
        return 0;
    /* The job's next form may be restoring too, if this one has only just been closed. */
    pthread_mutex_lock(&checkpoints->node->taking_version);
    pthread_mutex_lock(&checkpoints->node->watching);
    int result = put_in_place(checkpoints, manifest, order, err);
    pthread_mutex_unlock(&checkpoints->node->watching);
    pthread_mutex_unlock(&checkpoints->node->taking_version);
    if (result < 0)
        checkpoints_cache_changed(checkpoints);
    HOLD(&checkpoints->lock);
    checkpoints->is_placing = false;
    if (result == 0) {
        version_set(&checkpoints->restored, order->fetch);
        checkpoints->restored_for = attempt;
    }
    checkpoints_wake(checkpoints);
    return result;
}

/* The lead's order, or NULL if it leaves nothing to do. */
static Dt__CheckpointOrder *next_chore(struct fetcher *fetcher, struct pool *pool)
{
    struct checkpoints *checkpoints = fetcher->checkpoints;
    HOLD(&checkpoints->lock);
    Dt__CheckpointOrder *order = message_copy(pool, checkpoints->order);
    if (order->restore_for && order->restore_for == checkpoints->workers.awaited) {
        bool done = checkpoints->restored_for == order->restore_for &&
                    version_compare(&checkpoints->restored, order->fetch) == 0;
        return done ? NULL : order;
    }
    order->restore_for = 0;
    bool lacks_it = order->fetch && version_compare(order->fetch, &fetcher->held) != 0;
    /* Copies are spaced out only while the workers run, as there will then be a newer version. */
    bool is_due =
        !checkpoints->workers.busy || (!clock_left(fetcher->copy_at) && !order->copies_wait);
    return lacks_it && is_due && !checkpoints->shares_folder ? order : NULL;
}

/* Returns how long to pause. */
static int64_t take_setback(struct fetcher *fetcher, const Dt__CheckpointOrder *order,
                            struct dt_err *err)
{
    struct checkpoints *checkpoints = fetcher->checkpoints;
    bool is_own_fault = err->code == DT_ELIMIT || err->code == DT_EFAILED ||
                        err->code == DT_EDENIED || err->code == DT_EEXISTS;
    if (!fetcher->failing_since)
        fetcher->failing_since = clock_ms();
    bool has_lasted = clock_ms() - fetcher->failing_since >= COMPLAIN_AFTER_MS;
    dt_err_prefix(err, "cannot %s the checkpoint",
                  order->restore_for ? "restore" : "keep a copy of");
    if (order->restore_for && is_own_fault && has_lasted)
        checkpoints_fail(checkpoints, err);
    else if (!fetcher->has_complained && (has_lasted || is_own_fault) && !dt_err_is_transient(err))
        spool_note(checkpoints->spool, "%s", err->msg);
    fetcher->has_complained |= has_lasted || is_own_fault;
    return is_own_fault && !order->restore_for ? NO_ROOM_PAUSE_MS : RETRY_MS;
}

void checkpoints_fetch_and_restore(struct checkpoints *checkpoints)
{
    struct fetcher fetcher = {checkpoints, DT__VERSION__INIT, .copy_at = 0};
    uint64_t seen = 0;
    for (int64_t retry_at = 0; checkpoints_pause(checkpoints, &seen, RETRY_MS);) {
        AUTO(pool_free) struct pool pool = {0};
        const Dt__CheckpointOrder *order = next_chore(&fetcher, &pool);
        /* A long pause for lack of room does not hold up an attempt. */
        bool cuts_pause_short = order && order->restore_for && clock_left(retry_at) > RETRY_MS;
        if (!order || (clock_left(retry_at) && !cuts_pause_short))
            continue;
        struct dt_err err;
        int64_t began_at = clock_ms();
        bool is_needed = order->fetch && !order->leaves_files;
        Dt__Manifest *manifest = is_needed ? fetch(&fetcher, order, &pool, &err) : NULL;
        if ((is_needed && !manifest) ||
            (order->restore_for && restore(checkpoints, manifest, order, &err) < 0)) {
            retry_at = clock_after(take_setback(&fetcher, order, &err));
            continue;
        }
        fetcher = (struct fetcher){checkpoints,
                                   .copy_at = began_at + checkpoints->settings->copy_every_ms};
        version_set(&fetcher.held, order->fetch);
    }
}
