/* The thread that tells the lead what this node has, and hears what it is to do. */
#include "agent/checkpoint/internal.h"

#include <string.h>

#define SHORTEST_PAUSE_MS 10
#define LONGEST_PAUSE_MS 500
#define REPLY_MS SECONDS(10)
#define SEARCH_PAUSE_MS SECONDS(5)

static void refresh_holdings(struct checkpoints *checkpoints)
{
    monitor_lock(&checkpoints->lock);
    bool stale = checkpoints->holdings_stale;
    checkpoints->holdings_stale = false;
    monitor_unlock(&checkpoints->lock);
    if (!stale)
        return;
    AUTO(pool_free) struct pool scratch = {0};
    struct pool pool = {0};
    struct manifests all = vault_manifests(&scratch, checkpoints->vault);
    Dt__Holding **holdings = POOL_NEW(&pool, Dt__Holding *, all.count);
    for (size_t i = 0; i < all.count; i++)
        holdings[i] = vault_holding(&pool, checkpoints->vault, all.items[i]);
    struct file_list newest = manifest_files(all.count ? all.items[0] : NULL);

    HOLD(&checkpoints->lock);
    pool_free(&checkpoints->holdings_pool);
    checkpoints->holdings_pool = pool;
    checkpoints->holdings = holdings;
    checkpoints->holding_count = all.count;
    checkpoints->newest_bytes = file_list_bytes(&newest);
}

static Dt__Changes *describe_changes(const struct checkpoints *checkpoints,
                                     const struct snapshot *snapshot, struct pool *pool)
{
    Dt__Changes *changes = NEW_MESSAGE(pool, changes);
    struct file_list base = manifest_files(checkpoints->attempt ? checkpoints->base : NULL);
    struct inheritance found = checkpoints->attempt ? (struct inheritance){{0}, {0}}
                                                    : record_inheritance(checkpoints, pool);
    changes->snapshot = snapshot->id;
    if (checkpoints->is_passenger)
        return changes;
    for (size_t i = 0; i < snapshot->files.count; i++) {
        Dt__File *file = snapshot->files.files[i];
        const Dt__File *before = file_list_find(&base, file->path);
        const Dt__File *copy = file_list_find(&found.restored, file->path);
        if (copy && copy->stamp == file->stamp) {
            if (file_list_find(&found.outdated, file->path))
                continue;
            file = message_copy(pool, file);
            file->inherited = true;
        }
        if (!before || before->stamp != file->stamp)
            POOL_APPEND(pool, changes->written, changes->n_written, file);
    }
    for (size_t i = 0; i < base.count; i++)
        if (!file_list_find(&snapshot->files, base.files[i]->path))
            POOL_APPEND(pool, changes->deleted, changes->n_deleted, base.files[i]->path);
    return changes;
}

static void add_snapshots(const struct checkpoints *checkpoints, Dt__CheckpointReport *report,
                          struct pool *pool)
{
    int64_t now = clock_ms();
    for (size_t i = 0; i < checkpoints->snapshot_count; i++) {
        const struct snapshot *own = &checkpoints->snapshots[i];
        Dt__Snapshot *snapshot = NEW_MESSAGE(pool, snapshot);
        snapshot->id = own->id;
        snapshot->since_ms = now - own->since;
        snapshot->until_ms = now - own->until;
        snapshot->final = own->final;
        snapshot->quiet_ms = own->quiet_ms;
        snapshot->request = own->request;
        snapshot->found = own->found;
        POOL_APPEND(pool, report->snapshots, report->n_snapshots, snapshot);
        if (own->id == checkpoints->order->wanted_snapshot)
            report->changes = describe_changes(checkpoints, own, pool);
    }
}

static Dt__CheckpointReport *make_report(struct checkpoints *checkpoints, struct pool *pool)
{
    refresh_holdings(checkpoints);
    HOLD(&checkpoints->lock);
    Dt__CheckpointReport report = DT__CHECKPOINT_REPORT__INIT;
    report.position = (uint32_t)checkpoints->position;
    report.attempt = checkpoints->attempt;
    /* Once restoring has begun, the changes would be from another base. */
    if (checkpoints->snapshots_of == checkpoints->attempt && !checkpoints->is_restoring)
        add_snapshots(checkpoints, &report, pool);
    report.wishes = checkpoints->wishes;
    report.is_done = checkpoints->is_done || !checkpoints->attempt;
    report.known = version_if_set(pool, &checkpoints->known);
    report.fetching = version_if_set(pool, &checkpoints->fetching);
    report.holdings = checkpoints->holdings;
    report.n_holdings = checkpoints->holding_count;
    report.idle_for =
        checkpoints->idle_for == checkpoints->workers.awaited ? checkpoints->idle_for : 0;
    report.restored_for = checkpoints->restored_for;
    report.restored = checkpoints->base ? checkpoints->base->version : NULL;
    return message_copy(pool, &report);
}

Dt__CheckpointOrder *confer_here(struct checkpoints *checkpoints,
                                 const Dt__CheckpointReport *report, struct pool *pool,
                                 struct dt_err *err)
{
    monitor_lock(&checkpoints->lock);
    if (!checkpoints->registrar || checkpoints->closed ||
        report->position >= checkpoints->member_count) {
        monitor_unlock(&checkpoints->lock);
        dt_err_set(err, DT_ESTATE, NULL, "this node does not lead that job");
        return NULL;
    }
    struct registrar_news news = registrar_hear(checkpoints->registrar, report, clock_ms());
    Dt__CheckpointOrder *order =
        registrar_order(checkpoints->registrar, report->position, pool, clock_ms());
    const Dt__Manifest *committed = news.committed ? message_copy(pool, news.committed) : NULL;
    if (news.problem)
        spool_note(checkpoints->spool, "a checkpoint was NOT kept: %s", news.problem);
    if (committed)
        checkpoints_wake(checkpoints);
    monitor_unlock(&checkpoints->lock);
    if (committed)
        checkpoints->hooks.committed(checkpoints->hooks.context, committed, news.is_progress);
    if (news.restored_for)
        checkpoints->hooks.restored(checkpoints->hooks.context, news.restored_for);
    return order;
}

static bool same_order(const Dt__CheckpointOrder *left, const Dt__CheckpointOrder *right)
{
    AUTO(buf_free) struct buf one = {0}, other = {0};
    message_pack(left, &one);
    message_pack(right, &other);
    return one.len == other.len && (!one.len || memcmp(one.data, other.data, one.len) == 0);
}

static void obey(struct checkpoints *checkpoints, Dt__CheckpointOrder *order, uint32_t attempt)
{
    const Dt__Manifest *committed = order->committed;
    struct dt_err err;
    /* On a full disk this node goes on as one that holds nothing of the version. */
    if (committed && vault_save_manifest(checkpoints->vault, committed, &err) < 0)
        spool_note(checkpoints->spool, "a checkpoint was NOT kept: %s", err.msg);
    order->committed = NULL;
    HOLD(&checkpoints->lock);
    if (committed && committed->version) {
        version_set(&checkpoints->known, committed->version);
        checkpoints->holdings_stale = checkpoints->wants_pruning = true;
    }
    if (attempt != checkpoints->attempt || (!committed && same_order(order, checkpoints->order)))
        return;
    pool_free(&checkpoints->order_pool);
    checkpoints->order = message_copy(&checkpoints->order_pool, order);
    checkpoints_wake(checkpoints);
}

/* Soon after anything has changed, more is likely to. */
static int64_t next_pause(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    return MIN(MAX((clock_ms() - checkpoints->changed_at) / 8, SHORTEST_PAUSE_MS),
               LONGEST_PAUSE_MS);
}

void checkpoints_confer(struct checkpoints *checkpoints)
{
    AUTO(link_free) struct link *lead = NULL;
    uint64_t seen = 0;
    int64_t search_at = clock_after(SEARCH_PAUSE_MS);
    for (int64_t pause_ms = 0; checkpoints_pause(checkpoints, &seen, pause_ms);
         pause_ms = next_pause(checkpoints)) {
        AUTO(pool_free) struct pool pool = {0};
        struct dt_err err;
        if (checkpoints->position && !lead) {
            bool search = clock_left(search_at) == 0;
            lead = mesh_dial(checkpoints->mesh, 0, search ? ANY_ROUTE : KNOWN_ROUTES, &err);
            search_at = search ? clock_after(SEARCH_PAUSE_MS) : search_at;
        }
        const Dt__CheckpointReport *report = make_report(checkpoints, &pool);
        Dt__CheckpointOrder *order = NULL;
        if (checkpoints->position == 0)
            order = confer_here(checkpoints, report, &pool, &err);
        else if (lead &&
                 !(order = rpc_unary(lead, "Confer", report, &pool, clock_after(REPLY_MS), &err)))
            link_free(&lead);
        if (order)
            obey(checkpoints, order, report->attempt);
        HOLD(&checkpoints->lock);
        checkpoints->lead_has_gone = !order;
    }
}
