/* Checkpoints in a bucket.
 *
 * A node that has only signed URLs can use no name that was not known beforehand. So contents are
 * packed into a fixed set of numbered blocks, and one object, the index, says what lies where. New
 * contents go to blocks that the index does not name, and replacing the index commits them. */
#pragma once

#include <stdatomic.h>

#include "lib/checkpoint/cache.h"
#include "storage/store.h"

#define BUCKET_CHECKPOINT_FOLDER "dtrain-checkpoints"

/* With a store, or else a node's access. */
struct bucket_access {
    struct store *store;
    const Dt__StoreAccess *access;
    struct cancellation cancellation;
    struct transfer_meter meter;
    atomic_bool
        *is_versioned; /* if given, is set when the bucket shows that it keeps old objects */
};

/* For a node: reaches the index and the blocks, and nothing else in the bucket. */
Dt__StoreAccess *bucket_grant_access(struct store *store, struct pool *pool, struct dt_err *err);

/* Overwrites a small object and reads it back, as `holder` would. */
int bucket_try_access(struct store *store, enum holder holder, struct dt_err *err);
/* After that: false if the bucket is known to keep no versions of what is overwritten. */
bool bucket_may_keep_old(struct store *store);

/* With `creates`, one that is absent is made empty, which shows that it can be written. */
Dt__BucketIndex *bucket_index_read(const struct bucket_access *bucket, bool creates,
                                   struct pool *pool, struct dt_err *err);
const Dt__Version *bucket_index_newest(const Dt__BucketIndex *index); /* or NULL */
/* Adds a version that the cache has whole, unless the bucket has one as new. It keeps that and
 * the save before. */
int bucket_checkpoint_put(const struct bucket_access *bucket, const char *cache,
                          const Dt__Manifest *manifest, struct dt_err *err);
/* Copies one of the index's versions into the cache, going on from any earlier try. DT_EPROTO if
 * the bucket's copy is damaged. */
int bucket_checkpoint_get(const struct bucket_access *bucket, const Dt__BucketIndex *index,
                          const Dt__Manifest *manifest, const char *cache, struct dt_err *err);
