#include "coordinator/data/bucket.h"

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/data/old_blocks.h"
#include "coordinator/ui/say.h"
#include "storage/bucket_checkpoints.h"

#define PATIENCE_MS MINUTES(2) /* from the last progress, besides the time to copy a save aside */
#define SLOWEST_BYTES_PER_MS 1000
#define LOOK_MS 200

Dt__StoreAccess *bucket_grant(struct pool *pool, const char *address, struct dt_err *err)
{
    AUTO(store_close) struct store *store = store_open_bucket(address, err);
    if (store)
        old_blocks_drop(store);
    return store ? bucket_grant_access(store, pool, err) : NULL;
}

static void say_how_long(const Dt__StoreAccess *access, const Dt__Policy *policy)
{
    if (policy && policy->time_limit_ms && policy->time_limit_ms < access->lasts_ms)
        return;
    AUTO(pool_free) struct pool pool = {0};
    say("the nodes' access to it ends %s, unless a supervisor is awake to renew it",
        access->lasts_ms ? pool_printf(&pool, "in %s", format_duration(access->lasts_ms).text)
                         : "when your present credentials do");
}

static int check_owner(const Dt__Manifest *newest, const Dt__CheckpointSettings *settings,
                       struct dt_err *err)
{
    const char *hint = "--resume to go on from them, or another folder of the bucket";
    if (*newest->owner && !text_equal(newest->owner, settings->owner))
        return dt_fail(err, DT_EEXISTS, hint, "the saves in %s are those of %.200s",
                       settings->store->address, newest->owner);
    if (newest->is_finished)
        return dt_fail(err, DT_EEXISTS, hint, "the saves in %s are those of a job that succeeded",
                       settings->store->address);
    return 0;
}

static const Dt__BucketIndex *try_as_node(struct store *store, const Dt__StoreAccess *access,
                                          struct pool *pool, struct dt_err *err)
{
    if (bucket_try_access(store, FOR_A_NODE, err) < 0)
        return NULL;
    struct bucket_access nodes = {.access = access};
    const Dt__BucketIndex *index = bucket_index_read(&nodes, true, pool, err);
    /* Only with the store can an absent index be told from one that may not be read. */
    if (!index && err->code == DT_EDENIED &&
        bucket_index_read(&(struct bucket_access){.store = store}, true, pool, err))
        index = bucket_index_read(&nodes, false, pool, err);
    return index;
}

int bucket_prepare(struct pool *pool, Dt__JobSpec *draft, struct dt_err *err)
{
    Dt__CheckpointSettings *settings = draft->checkpoints;
    if (!settings || !settings->store)
        return 0;
    const char *address = settings->store->address;
    AUTO(store_close) struct store *store = store_open_bucket(address, err);
    Dt__StoreAccess *access = store ? bucket_grant_access(store, pool, err) : NULL;
    const Dt__BucketIndex *index = access ? try_as_node(store, access, pool, err) : NULL;
    if (!index)
        return dt_wrap(err, "--checkpoint-store");
    const Dt__Version *newest = bucket_index_newest(index);
    if (newest && settings->fresh)
        return dt_fail(err, DT_ESTATE, "another folder of the bucket",
                       "%s holds checkpoints, which starting afresh would replace", address);
    if (newest && !settings->resume && check_owner(index->versions[0], settings, err) < 0)
        return -1;
    access->found_epoch = newest ? newest->epoch : 0;
    settings->store = access;
    say(newest
            ? "%s holds a checkpoint, from which the job goes on unless its nodes have a newer one"
            : "checkpoints also go to %s",
        address);
    old_blocks_warn(store);
    return 0;
}

static bool is_in_same_bucket(const char *address, const char *folder)
{
    AUTO(store_close) struct store *one = store_open_bucket(address, &(struct dt_err){0});
    AUTO(store_close) struct store *other = store_open_bucket(folder, &(struct dt_err){0});
    return one && other && one->ops == other->ops && text_equal(one->bucket, other->bucket);
}

void bucket_choose_access(struct provider *provider, const struct requirements *requirements,
                          const char *cluster, Dt__JobSpec *draft)
{
    if (!bucket_access_runs_out(draft))
        return;
    Dt__StoreAccess *access = draft->checkpoints->store;
    const char *folder =
        provider && provider->ops->bucket
            ? provider->ops->bucket(provider, requirements, cluster, &(struct dt_err){0})
            : NULL;
    access->tries_own_first = folder && is_in_same_bucket(access->address, folder);
    if (access->tries_own_first)
        say("nodes that have dtrain's role reach it with that");
    else
        say_how_long(access, draft->policy);
}

int bucket_of_provider(struct provider *provider, const struct requirements *requirements,
                       const char *cluster, struct pool *pool, Dt__JobSpec *draft,
                       struct dt_err *err)
{
    if (!provider || !provider->ops->bucket)
        return 0;
    const char *folder = provider->ops->bucket(provider, requirements, cluster, err);
    if (!folder) /* the provider's own check says what having none means */
        return err->code == DT_ENOTFOUND ? 0 : -1;
    if (!draft->checkpoints || draft->checkpoints->store)
        return 0;
    Dt__StoreAccess *access = draft->checkpoints->store = NEW_MESSAGE(pool, store_access);
    access->address = pool_printf(pool, "%s/%s/checkpoints", folder, draft->id);
    say("checkpoints also go to %s", access->address);
    return 0;
}

void bucket_give_own_folder(struct pool *pool, Dt__JobSpec *spec, uint32_t node)
{
    if (!spec->checkpoints || !spec->checkpoints->store)
        return;
    spec->checkpoints = message_copy(pool, spec->checkpoints);
    Dt__StoreAccess *access = spec->checkpoints->store;
    access->address = pool_printf(pool, "%s/node-%u", access->address, node);
}

bool bucket_access_runs_out(const Dt__JobSpec *spec)
{
    return spec->checkpoints && spec->checkpoints->store && spec->checkpoints->store->n_read_urls;
}

uint64_t bucket_least_epoch(const Dt__JobSpec *spec)
{
    return (spec->checkpoints && spec->checkpoints->store ? spec->checkpoints->store->found_epoch
                                                          : 0) +
           1;
}

static int await_one(struct node *node, struct dt_err *err)
{
    const Dt__JobStatus *job = node->status ? node->status->job : NULL;
    if (!job || !job->is_storing)
        return 0;
    int64_t began_at = clock_ms(), deadline = 0;
    uint64_t copied_bytes = UINT64_MAX;
    for (bool has_said = false; job && job->is_storing; job = node->status->job) {
        if (job->copied_bytes != copied_bytes)
            deadline = clock_after(PATIENCE_MS + (int64_t)(MIN(job->checkpoint_bytes, 256 * GIB) /
                                                           SLOWEST_BYTES_PER_MS));
        copied_bytes = job->copied_bytes;
        if (!clock_left(deadline))
            break;
        if (!has_said && (has_said = clock_ms() - began_at > SECONDS(2)))
            say("waiting for node %u to send the last checkpoint to the bucket",
                node->machine.index);
        clock_sleep(LOOK_MS);
        if (node_survey(node, false, err) < 0)
            return -1;
    }
    if (job && job->is_storing)
        say_warning("the last checkpoint has NOT reached the bucket");
    return 0;
}

void bucket_await(struct nodes nodes)
{
    for (size_t i = 0; i < nodes.count; i++)
        await_one(nodes.items[i], &(struct dt_err){0});
}
