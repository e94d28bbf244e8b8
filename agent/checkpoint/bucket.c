/* The lead's thread for --checkpoint-store: it sends each version there, and brings one back when
 * the members have none as new. */
#include "agent/checkpoint/internal.h"

#include "common/text.h"

#define LOOK_MS 500
#define RETRY_MS SECONDS(10)
#define LOGS_PAUSE_MS MINUTES(5)

enum {
    MOST_FAILURES = 3
};

static char *access_path(struct pool *pool, const struct local_node *node)
{
    return path_join(pool, node->state_folder, "store-access");
}

void checkpoints_renew_access(const struct local_node *node, const Dt__JobSpec *spec,
                              const Dt__StoreAccess *access)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__StoredAccess stored = DT__STORED_ACCESS__INIT;
    stored.job_id = spec->id;
    stored.store = (Dt__StoreAccess *)access;
    message_save(access_path(&pool, node), &stored, SURVIVES_CRASH, &(struct dt_err){0});
}

/* A node that was rented with another role, or with none, has its signed URLs to fall back on. */
static struct store *own_store(const struct checkpoints *checkpoints)
{
    struct store *store = checkpoints->store;
    bool has_urls = checkpoints->settings->store->n_read_urls;
    bool falls_back =
        store && has_urls && bucket_try_access(store, FOR_OURSELVES, &(struct dt_err){0}) < 0;
    return falls_back ? NULL : store;
}

/* Without a renewal that can be read, the job's own access is tried. */
static struct bucket_access reach(struct checkpoints *checkpoints, struct pool *pool)
{
    const Dt__StoredAccess *renewed =
        message_load(pool, &dt__stored_access__descriptor, access_path(pool, checkpoints->node),
                     &(struct dt_err){0});
    bool is_ours = renewed && renewed->store && text_equal(renewed->job_id, checkpoints->spec->id);
    return (struct bucket_access){own_store(checkpoints),
                                  is_ours ? renewed->store : checkpoints->settings->store,
                                  {checkpoints_are_closed, checkpoints},
                                  checkpoints_taking_meter(checkpoints),
                                  NULL};
}

static void set_moving(struct checkpoints *checkpoints, const Dt__Version *version)
{
    HOLD(&checkpoints->lock);
    version_set(&checkpoints->moving, version);
}

static void set_stored(struct checkpoints *checkpoints, const Dt__Version *version,
                       const Dt__Version *earlier)
{
    HOLD(&checkpoints->lock);
    version_set(&checkpoints->stored, version);
    planner_hear_bucket(checkpoints->planner, version, earlier);
    checkpoints_wake(checkpoints);
}

int bucket_bring_back(struct checkpoints *checkpoints, const Dt__Version *most,
                      const Dt__Manifest **brought, struct pool *pool, struct dt_err *err)
{
    struct bucket_access bucket = reach(checkpoints, pool);
    const Dt__BucketIndex *index = bucket_index_read(&bucket, false, pool, err);
    if (!index && err->code == DT_EDENIED) /* which may mean only that there is none yet */
        index = bucket_index_read(&bucket, true, pool, err);
    int result = index ? 0 : -1;
    *brought = NULL;
    for (size_t i = 0; index && i < index->n_versions && !*brought; i++) {
        const Dt__Manifest *manifest = index->versions[i];
        if (most && version_compare(manifest->version, most) > 0)
            continue;
        set_moving(checkpoints, manifest->version);
        pthread_mutex_lock(&checkpoints->node->taking_version);
        result = bucket_checkpoint_get(&bucket, index, manifest, checkpoints->cache, err);
        pthread_mutex_unlock(&checkpoints->node->taking_version);
        if (result < 0 && err->code != DT_EPROTO)
            break;
        if (result < 0)
            spool_note(checkpoints->spool, "checkpoint %s in the bucket is unusable: %s",
                       version_name(pool, manifest->version), err->msg);
        *brought = result == 0 ? manifest : NULL;
    }
    checkpoints_cache_changed(checkpoints);
    return result;
}

enum chore {
    NOTHING,
    CONSULT,
    BRING_BACK,
    SEND
};

static enum chore next_chore(struct checkpoints *checkpoints, int64_t send_at, Dt__Version *whole)
{
    HOLD(&checkpoints->lock);
    if (!planner_knows_bucket(checkpoints->planner))
        return CONSULT;
    version_set(whole, planner_lacks_buckets(checkpoints->planner));
    if (whole->sequence)
        return BRING_BACK;
    for (size_t i = checkpoints->holding_count; i-- > 0;)
        if (holding_is_whole(checkpoints->holdings[i]))
            version_set(whole, checkpoints->holdings[i]->version);
    /* Each version rewrites whole blocks, so logs alone do not go as often as saves. */
    bool has_only_logs = version_same_save(whole, &checkpoints->stored) &&
                         whole->trained_ms == checkpoints->stored.trained_ms;
    bool has_paused = !clock_left(send_at + (has_only_logs ? LOGS_PAUSE_MS : 0));
    /* Once the workers have ended, the version may be the last, and goes whatever it costs. */
    bool is_due = !checkpoints->workers.busy || (has_paused && !checkpoints->order->copies_wait);
    return is_due && version_compare(whole, &checkpoints->stored) > 0 ? SEND : NOTHING;
}

static int bring_back(struct checkpoints *checkpoints, const Dt__Version *wanted, struct pool *pool,
                      struct dt_err *err)
{
    monitor_lock(&checkpoints->lock);
    Dt__Version newest = checkpoints->stored;
    monitor_unlock(&checkpoints->lock);
    const Dt__Manifest *brought;
    bool is_earlier = version_compare(wanted, &newest) < 0;
    int result = bucket_bring_back(checkpoints, wanted, &brought, pool, err);
    if (is_earlier && (result < 0 || !brought)) /* the run can do without it */
        set_stored(checkpoints, &newest, NULL);
    else if (result == 0 && (!brought || version_compare(brought->version, wanted) != 0))
        set_stored(checkpoints, brought ? brought->version : NULL, NULL);
    return is_earlier ? 0 : result;
}

/* Only credentials can name a version, so for a node that has signed URLs the laptop does this. */
static void drop_old_blocks(struct checkpoints *checkpoints, const struct bucket_access *bucket,
                            bool *has_warned)
{
    struct dt_err err;
    if (!bucket->store || !(*bucket->is_versioned || text_after(bucket->store->address, "gs://")) ||
        store_drop_old_versions(bucket->store, BUCKET_CHECKPOINT_FOLDER "/", &err) >= 0)
        return;
    if (*bucket->is_versioned && !*has_warned)
        spool_note(checkpoints->spool,
                   "warning: %s keeps old checkpoints, and this node cannot delete them: %s; allow "
                   "s3:ListBucketVersions and s3:DeleteObjectVersion",
                   bucket->store->address, err.msg);
    *has_warned = true;
}

static int carry_out(struct checkpoints *checkpoints, enum chore chore, const Dt__Version *whole,
                     bool *has_warned, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct bucket_access bucket = reach(checkpoints, &pool);
    const Dt__Manifest *manifest;
    if (chore == CONSULT) {
        const Dt__BucketIndex *index = bucket_index_read(&bucket, true, &pool, err);
        if (index)
            set_stored(checkpoints, bucket_index_newest(index),
                       index->n_versions > 1 ? index->versions[1]->version : NULL);
        return index ? 0 : -1;
    }
    if (chore == BRING_BACK)
        return bring_back(checkpoints, whole, &pool, err);
    set_moving(checkpoints, whole);
    if (!(manifest = checkpoint_cache_load_manifest(&pool, checkpoints->cache, whole, err)))
        return err->code == DT_ENOTFOUND ? 0 : -1; /* a newer one may have taken its place */
    bucket.meter = checkpoints_giving_meter(checkpoints);
    atomic_bool is_versioned = false;
    bucket.is_versioned = &is_versioned;
    if (bucket_checkpoint_put(&bucket, checkpoints->cache, manifest, err) < 0)
        return -1;
    drop_old_blocks(checkpoints, &bucket, has_warned); /* first, as the job may then end */
    set_stored(checkpoints, whole, NULL);
    return 0;
}

/* Starting from nothing would in time replace the good checkpoints that the bucket may hold. */
static void give_up_reading(struct checkpoints *checkpoints, struct dt_err *err)
{
    monitor_lock(&checkpoints->lock);
    bool has_another = planner_has_version(checkpoints->planner) || checkpoints->settings->awaited;
    monitor_unlock(&checkpoints->lock);
    dt_err_prefix(err, "cannot use %s", checkpoints->settings->store->address);
    if (!has_another) {
        checkpoints_fail(checkpoints, err);
        return;
    }
    spool_note(checkpoints->spool, "%s; going on from the nodes' own checkpoint", err->msg);
    set_stored(checkpoints, NULL, NULL);
}

static void note_sending(struct checkpoints *checkpoints, const struct dt_err *failure)
{
    HOLD(&checkpoints->lock);
    if (failure && !checkpoints->bucket_fails && !checkpoints->closed)
        spool_note(checkpoints->spool, "checkpoints are NOT reaching %s: %s",
                   checkpoints->settings->store->address, failure->msg);
    if (!failure && checkpoints->bucket_fails)
        spool_note(checkpoints->spool, "checkpoints are reaching the bucket again");
    checkpoints->bucket_fails = failure;
}

void checkpoints_send_to_bucket(struct checkpoints *checkpoints)
{
    if (checkpoints->fault.code)
        return;
    uint64_t seen = 0;
    bool has_warned = false;
    int64_t send_at = 0, retry_at = 0;
    for (int failures = 0; checkpoints_pause(checkpoints, &seen, LOOK_MS);) {
        Dt__Version whole = DT__VERSION__INIT;
        enum chore chore = next_chore(checkpoints, send_at, &whole);
        if (chore == NOTHING || clock_left(retry_at))
            continue;
        struct dt_err err;
        int64_t began_at = clock_ms();
        failures = carry_out(checkpoints, chore, &whole, &has_warned, &err) < 0 ? failures + 1 : 0;
        if (chore == SEND) {
            note_sending(checkpoints, failures ? &err : NULL);
            send_at = failures ? 0 : began_at + checkpoints->settings->copy_every_ms;
        } else if (failures >= MOST_FAILURES) {
            give_up_reading(checkpoints, &err);
        }
        bool may_pass =
            failures && (chore == SEND || failures >= MOST_FAILURES || dt_err_is_transient(&err));
        retry_at = failures ? clock_after(may_pass ? RETRY_MS : LOOK_MS) : 0;
    }
}
