#include "coordinator/data/old_blocks.h"

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/ui/say.h"
#include "storage/bucket_checkpoints.h"

#define FOLDER BUCKET_CHECKPOINT_FOLDER "/"
#define ENDING_MS SECONDS(30) /* machines may be waiting to be destroyed */
#define DAY_S (24 * 3600)
#define USUAL_SOFT_DELETE_DAYS 7
#define DOLLARS_PER_TB_DAY (20.0 / 30) /* Google's standard class, in one region */

void old_blocks_warn(struct store *store)
{
    int64_t seconds = store_soft_delete_s(store);
    double days = seconds < 0 ? USUAL_SOFT_DELETE_DAYS : (double)seconds / DAY_S;
    if (seconds)
        say_warning("soft delete%s bills for each old checkpoint for %.0f days, which is about "
                    "$%.0f for each TB sent, outside --budget; "
                    "`gcloud storage buckets update gs://%s --clear-soft-delete` turns it off",
                    seconds < 0 ? ", which a Google bucket has by default," : "", days,
                    days * DOLLARS_PER_TB_DAY, store->bucket);
}

void old_blocks_begin(const char *address)
{
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err dropping, ruling;
    AUTO(store_close) struct store *store = store_open_bucket(address, &dropping);
    /* Trying it overwrites an object, so a bucket that keeps versions then has some. */
    if (!store || bucket_try_access(store, FOR_OURSELVES, &dropping) < 0 ||
        !bucket_may_keep_old(store))
        return;
    int dropped = store_drop_old_versions(store, FOLDER, &dropping);
    if (!dropped || (dropped < 0 && text_after(address, "gs://"))) /* which seldom has versions */
        return;
    if (store_expire_old_versions(store, FOLDER, true, &ruling) == 0)
        say("the bucket keeps old versions, so a lifecycle rule deletes those in %s while the job "
            "lasts",
            store_key(&pool, store, FOLDER));
    else if (dropped > 0)
        say_warning("the bucket keeps old versions and takes no lifecycle rule, so old checkpoints "
                    "are deleted only by a supervisor and when the job is over: %s",
                    ruling.msg);
    else
        say_warning("the bucket keeps and bills for every checkpoint, outside --budget, as they "
                    "cannot be deleted: %s; allow s3:ListBucketVersions and s3:DeleteObjectVersion",
                    dropping.msg);
}

void old_blocks_drop(struct store *store)
{
    if (bucket_may_keep_old(store))
        store_drop_old_versions(store, FOLDER, &(struct dt_err){0});
}

static bool is_past(void *deadline)
{
    return !clock_left(*(int64_t *)deadline);
}

/* If any may be left, so is the rule. */
void old_blocks_end(const char *address)
{
    struct dt_err ignored;
    int64_t deadline = clock_after(ENDING_MS);
    AUTO(store_close) struct store *store = store_open_bucket(address, &ignored);
    if (!store)
        return;
    store->cancellation = (struct cancellation){is_past, &deadline};
    if (bucket_may_keep_old(store) && store_drop_old_versions(store, FOLDER, &ignored) >= 0)
        store_expire_old_versions(store, FOLDER, false, &ignored);
}
