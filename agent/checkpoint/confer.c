/* The thread that tells the lead what this node has, and hears what it is to do. */
#include "agent/checkpoint/internal.h"

#include <string.h>

#include "common/text.h"

#define SHORTEST_PAUSE_MS 10
#define LONGEST_PAUSE_MS 500
#define REPLY_MS SECONDS(10)
#define SEARCH_PAUSE_MS SECONDS(5)

/* False after failing the job: with a wrong list of versions, an older one would be restored. */
static bool refresh_holdings(struct checkpoints *checkpoints)
{
    monitor_lock(&checkpoints->lock);
    bool stale = checkpoints->holdings_stale;
    checkpoints->holdings_stale = false;
    monitor_unlock(&checkpoints->lock);
    if (!stale)
        return true;
    AUTO(pool_free) struct pool scratch = {0};
    struct pool pool = {0};
    struct manifests all;
    struct dt_err err;
    int result = checkpoint_cache_manifests(&scratch, checkpoints->cache, &all, &err);
    Dt__Holding **holdings = POOL_NEW(&pool, Dt__Holding *, all.count);
    for (size_t i = 0; i < all.count && result == 0; i++)
        result =
            (holdings[i] = checkpoint_cache_holding(&pool, checkpoints->cache, all.items[i], &err))
                ? 0
                : -1;
    if (result < 0) {
        pool_free(&pool);
        dt_err_prefix(&err, "cannot read its checkpoints");
        checkpoints_fail(checkpoints, &err);
        return false;
    }
    struct file_list newest = manifest_files(all.count ? all.items[0] : NULL);

    HOLD(&checkpoints->lock);
    pool_free(&checkpoints->holdings_pool);
    checkpoints->holdings_pool = pool;
    checkpoints->holdings = holdings;
    checkpoints->holding_count = all.count;
    checkpoints->newest_bytes = file_list_bytes(&newest);
    return true;
}

/* The version from which this node's files began; or NULL. One that shares a folder places none. */
static const Dt__Manifest *started_from(const struct checkpoints *checkpoints)
{
    return checkpoints->shares_folder ? checkpoints->base : checkpoints->placed;
}

static Dt__Changes *describe_changes(const struct checkpoints *checkpoints,
                                     const struct snapshot *snapshot, struct pool *pool)
{
    Dt__Changes *changes = NEW_MESSAGE(pool, changes);
    struct file_list placed = manifest_files(checkpoints->placed);
    const Dt__Manifest *start = started_from(checkpoints);
    changes->snapshot = snapshot->id;
    changes->start_number = start ? start->number : 0;
    if (checkpoints->shares_folder)
        return changes;
    for (size_t i = 0; i < snapshot->files.count; i++) {
        Dt__File *file = snapshot->files.files[i];
        const Dt__File *before = file_list_find(&placed, file->path);
        bool is_untouched =
            before &&
            ((file->stamp && before->stamp == file->stamp) ||
             (file->kind == DT__FILE_KIND__FILE_FOLDER && manifest_same_file(before, file)));
        if (!is_untouched)
            POOL_APPEND(pool, changes->written, changes->n_written, file);
    }
    for (size_t i = 0; i < placed.count; i++)
        if (!file_list_find(&snapshot->files, placed.files[i]->path))
            POOL_APPEND(pool, changes->deleted, changes->n_deleted, placed.files[i]->path);
    /* Read once: were the clock to tick between two writes, the later would seem the older. */
    int64_t since_ms = clock_ms() - snapshot->writes_at;
    for (size_t i = 0; i < snapshot->write_count; i++) {
        Dt__Write *write = pool_copy(pool, snapshot->writes[i], sizeof *write);
        write->age_ms += since_ms;
        POOL_APPEND(pool, changes->writes, changes->n_writes, write);
    }
    return changes;
}

static Dt__Snapshot *describe_snapshot(const struct checkpoints *checkpoints,
                                       const struct snapshot *own, struct pool *pool)
{
    int64_t now = clock_ms();
    Dt__Snapshot *snapshot = NEW_MESSAGE(pool, snapshot);
    snapshot->id = own->id;
    snapshot->since_ms = now - own->since;
    snapshot->until_ms = now - own->until;
    snapshot->final = own->final;
    snapshot->quiet_ms = own->quiet_ms;
    snapshot->request = own->request;
    snapshot->found = own->found;
    snapshot->went_on_ms =
        own->steps.are_own && own->steps.went_on_at ? now - own->steps.went_on_at : -1;
    snapshot->steps = own->steps.count;
    snapshot->has_finished = own->final && workers_have_finished(own->workers);
    snapshot->has_failed = own->workers.any_failed;
    snapshot->has_crashed = own->workers.any_crashed;
    snapshot->start = checkpoints->placed ? checkpoints->placed->version : NULL;
    snapshot->attempt =
        checkpoints->shares_folder ? checkpoints->attempt : checkpoints->record.attempt;
    snapshot->position =
        checkpoints->shares_folder ? (uint32_t)checkpoints->position : checkpoints->record.position;
    snapshot->members = checkpoints->record.members;
    return snapshot;
}

static void add_snapshots(const struct checkpoints *checkpoints, Dt__CheckpointReport *report,
                          struct pool *pool)
{
    for (size_t i = 0; i < checkpoints->snapshot_count; i++) {
        const struct snapshot *own = &checkpoints->snapshots[i];
        POOL_APPEND(pool, report->snapshots, report->n_snapshots,
                    describe_snapshot(checkpoints, own, pool));
        if (own->id == checkpoints->order->wanted_snapshot)
            report->changes = describe_changes(checkpoints, own, pool);
    }
}

static Dt__CheckpointReport *describe_state(struct checkpoints *checkpoints, struct pool *pool,
                                            Dt__Version **wanted_manifest)
{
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
    report.restored = version_if_set(pool, &checkpoints->restored);
    report.problem = checkpoints->problem;
    report.problem_request = checkpoints->problem_request;
    report.given = version_if_set(pool, &checkpoints->given);
    report.copies_wait = checkpoints_copies_wait(checkpoints);
    report.shares_folder = checkpoints->shares_folder;
    report.unkept_save = checkpoints->unkept_save;
    report.unkept_ms = checkpoints->unkept_ms;
    report.last_kept_save = checkpoints->last_kept_save;
    *wanted_manifest = version_copy(pool, checkpoints->order->wanted_manifest);
    return message_copy(pool, &report);
}

static Dt__CheckpointReport *make_report(struct checkpoints *checkpoints, struct pool *pool)
{
    Dt__Version *wanted;
    Dt__CheckpointReport *report = describe_state(checkpoints, pool, &wanted);
    if (!wanted)
        return report;
    if (!report->changes)
        report->changes = NEW_MESSAGE(pool, changes);
    /* If it has gone, the next holdings will say so. */
    struct dt_err err;
    if (!(report->changes->manifest =
              checkpoint_cache_load_manifest(pool, checkpoints->cache, wanted, &err)))
        checkpoints_cache_changed(checkpoints);
    return report;
}

Dt__CheckpointOrder *confer_here(struct checkpoints *checkpoints,
                                 const Dt__CheckpointReport *report, struct pool *pool,
                                 struct dt_err *err)
{
    monitor_lock(&checkpoints->lock);
    if (!checkpoints->planner || checkpoints->closed ||
        report->position >= checkpoints->member_count) {
        monitor_unlock(&checkpoints->lock);
        dt_err_set(err, DT_ESTATE, NULL, "this node does not lead that job");
        return NULL;
    }
    struct planner_news news = planner_hear(checkpoints->planner, report, clock_ms());
    Dt__CheckpointOrder *order =
        planner_order(checkpoints->planner, report->position, pool, clock_ms());
    const Dt__Manifest *committed =
        news.is_worth_telling && news.committed ? message_copy(pool, news.committed) : NULL;
    const char *doubted = news.note ? pool_string(pool, news.note) : NULL;
    const char *impasse = news.impasse ? pool_string(pool, news.impasse) : NULL;
    if (news.doubt)
        spool_note(checkpoints->spool, "%s", news.doubt);
    if (news.problem)
        spool_note(checkpoints->spool, "a checkpoint was NOT kept: %s", news.problem);
    if (news.committed)
        checkpoints_wake(checkpoints);
    monitor_unlock(&checkpoints->lock);
    if (committed)
        checkpoints->hooks.committed(
            checkpoints->hooks.context,
            (struct commit_news){committed, news.has_saved, news.is_progress});
    if (doubted)
        checkpoints->hooks.doubted(checkpoints->hooks.context, doubted);
    if (impasse)
        checkpoints->hooks.stranded(checkpoints->hooks.context, impasse);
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
    bool is_unsaved =
        committed && checkpoint_cache_save_manifest(checkpoints->cache, committed, &err) < 0;
    if (is_unsaved)
        spool_note(checkpoints->spool, "a checkpoint was NOT kept: %s", err.msg);
    order->committed = NULL;
    HOLD(&checkpoints->lock);
    if (committed && committed->version) {
        version_set(&checkpoints->known, committed->version);
        text_copy(checkpoints->unsaved, sizeof checkpoints->unsaved, is_unsaved ? err.msg : "");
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

/* A long list of files may take long on a slow link, so only silence ends the call. */
static Dt__CheckpointOrder *ask_lead(struct link *lead, const Dt__CheckpointReport *report,
                                     struct pool *pool, struct dt_err *err)
{
    AUTO(rpc_call_free) struct rpc_call call = {0};
    if (rpc_begin(&call, lead, "Confer", NULL, NEVER, err) < 0)
        return NULL;
    call.patience_ms = REPLY_MS;
    Dt__CheckpointOrder *order =
        rpc_send(&call, report, err) < 0 ? NULL : rpc_expect(&call, pool, err);
    return order && rpc_finish(&call, err) == 0 ? order : NULL;
}

void checkpoints_confer(struct checkpoints *checkpoints)
{
    if (checkpoints->fault.code)
        return;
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
        if (!refresh_holdings(checkpoints))
            return;
        const Dt__CheckpointReport *report = make_report(checkpoints, &pool);
        Dt__CheckpointOrder *order = NULL;
        if (checkpoints->position == 0)
            order = confer_here(checkpoints, report, &pool, &err);
        else if (lead && !(order = ask_lead(lead, report, &pool, &err)))
            link_free(&lead);
        if (order)
            obey(checkpoints, order, report->attempt);
        HOLD(&checkpoints->lock);
        checkpoints->lead_has_gone = !order;
    }
}
