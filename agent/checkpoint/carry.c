/* The thread that fetches versions from other members, and restores them. */
#include "agent/checkpoint/internal.h"

#define RETRY_MS 500
#define COMPLAIN_AFTER_MS SECONDS(10)
#define NO_ROOM_PAUSE_MS SECONDS(30)

struct carrier {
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

static Dt__Manifest *load_if_whole(const char *vault, const Dt__Version *version, struct pool *pool)
{
    Dt__Manifest *manifest = vault_load_manifest(pool, vault, version, &(struct dt_err){0});
    return manifest && holding_is_whole(vault_holding(pool, vault, manifest)) ? manifest : NULL;
}

/* A copy is finished even if a newer version comes, or a slow link would finish none. */
static Dt__Manifest *fetch(struct carrier *carrier, const Dt__CheckpointOrder *order,
                           struct pool *pool, struct dt_err *err)
{
    struct checkpoints *checkpoints = carrier->checkpoints;
    Dt__Manifest *manifest = load_if_whole(checkpoints->vault, order->fetch, pool);
    if (manifest)
        return manifest;
    dt_err_set(err, DT_ENOTFOUND, NULL, "no member has all of it");
    set_fetching(checkpoints, order->fetch);
    pthread_mutex_lock(&checkpoints->site->taking_version);
    for (size_t i = 0; i < order->n_sources && !manifest && !checkpoints->is_passenger; i++) {
        if (order->sources[i] >= checkpoints->spec->n_members ||
            order->sources[i] == checkpoints->position)
            continue;
        AUTO(link_free)
        struct link *link = mesh_dial(checkpoints->mesh, order->sources[i], ANY_ROUTE, err);
        AUTO(mesh_unwatch) struct watched watched = {0};
        if (!link)
            continue;
        mesh_watch(checkpoints->mesh, &watched, link->fd, WATCH_WAITING);
        if (vault_pull(link, checkpoints->vault, order->fetch, carrier->has_doubts,
                       checkpoints_meter(checkpoints), err) == 0)
            manifest = load_if_whole(checkpoints->vault, order->fetch, pool);
        else if (err->code == DT_EPROTO)
            carrier->has_doubts = true;
    }
    pthread_mutex_unlock(&checkpoints->site->taking_version);
    set_fetching(checkpoints, NULL);
    checkpoints_vault_changed(checkpoints);
    return manifest;
}

static int restore(struct checkpoints *checkpoints, Dt__Manifest *manifest, uint32_t attempt,
                   struct dt_err *err)
{
    monitor_lock(&checkpoints->lock);
    bool is_current = !checkpoints->closed && checkpoints->workers.awaited == attempt;
    if (is_current) {
        checkpoints->is_restoring = true;
        checkpoints->restored_for = 0;
    }
    monitor_unlock(&checkpoints->lock);
    if (!is_current)
        return 0;
    /* The job's next form may be restoring too, if this one has only just been closed. */
    pthread_mutex_lock(&checkpoints->site->taking_version);
    int result = checkpoints->is_passenger ? 0 : restore_folder(checkpoints, manifest, err);
    pthread_mutex_unlock(&checkpoints->site->taking_version);
    if (result < 0) {
        checkpoints_vault_changed(checkpoints);
        return -1;
    }
    HOLD(&checkpoints->lock);
    pool_free(&checkpoints->base_pool);
    checkpoints->base = manifest ? message_copy(&checkpoints->base_pool, manifest) : NULL;
    checkpoints->restored_for = attempt;
    checkpoints_wake(checkpoints);
    return 0;
}

/* The lead's order, or NULL if it leaves nothing to do. */
static Dt__CheckpointOrder *next_chore(struct carrier *carrier, struct pool *pool)
{
    struct checkpoints *checkpoints = carrier->checkpoints;
    HOLD(&checkpoints->lock);
    Dt__CheckpointOrder *order = message_copy(pool, checkpoints->order);
    const Dt__Version *restored = checkpoints->base ? checkpoints->base->version : NULL;
    if (order->restore_for && order->restore_for == checkpoints->workers.awaited) {
        bool done = checkpoints->restored_for == order->restore_for &&
                    version_compare(restored, order->fetch) == 0;
        return done ? NULL : order;
    }
    order->restore_for = 0;
    bool is_due = !checkpoints->is_passenger &&
                  (!checkpoints->workers.busy || clock_left(carrier->copy_at) == 0);
    return is_due && order->fetch && version_compare(order->fetch, &carrier->held) != 0 ? order
                                                                                        : NULL;
}

/* Returns how long to pause. */
static int64_t take_setback(struct carrier *carrier, const Dt__CheckpointOrder *order,
                            struct dt_err *err)
{
    struct checkpoints *checkpoints = carrier->checkpoints;
    bool is_own_fault = err->code == DT_ELIMIT || err->code == DT_EFAILED;
    carrier->failing_since = carrier->failing_since ? carrier->failing_since : clock_ms();
    bool has_lasted = clock_ms() - carrier->failing_since >= COMPLAIN_AFTER_MS;
    dt_err_prefix(err, "cannot %s the checkpoint",
                  order->restore_for ? "restore" : "keep a copy of");
    if (order->restore_for && is_own_fault && has_lasted)
        checkpoints->hooks.failed(checkpoints->hooks.context, err->msg);
    else if (!carrier->has_complained && (has_lasted || is_own_fault) && !dt_err_is_transient(err))
        spool_note(checkpoints->spool, "%s", err->msg);
    carrier->has_complained |= has_lasted || is_own_fault;
    return is_own_fault && !order->restore_for ? NO_ROOM_PAUSE_MS : RETRY_MS;
}

void checkpoints_carry(struct checkpoints *checkpoints)
{
    struct carrier carrier = {checkpoints, DT__VERSION__INIT, .copy_at = 0};
    uint64_t seen = 0;
    for (int64_t retry_at = 0; checkpoints_pause(checkpoints, &seen, RETRY_MS);) {
        AUTO(pool_free) struct pool pool = {0};
        const Dt__CheckpointOrder *order = next_chore(&carrier, &pool);
        /* A long pause for lack of room does not hold up an attempt. */
        if (!order ||
            (clock_left(retry_at) && !(order->restore_for && clock_left(retry_at) > RETRY_MS)))
            continue;
        struct dt_err err;
        int64_t began_at = clock_ms();
        Dt__Manifest *manifest = order->fetch ? fetch(&carrier, order, &pool, &err) : NULL;
        if ((order->fetch && !manifest) ||
            (order->restore_for && restore(checkpoints, manifest, order->restore_for, &err) < 0)) {
            retry_at = clock_after(take_setback(&carrier, order, &err));
            continue;
        }
        carrier = (struct carrier){checkpoints,
                                   .copy_at = began_at + checkpoints->settings->copy_every_ms};
        version_set(&carrier.held, order->fetch);
    }
}
