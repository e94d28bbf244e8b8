/* The newest checkpoint of a bucket whose objects come by other means, into a folder. */
#pragma once

#include "storage/bucket_checkpoints.h"

/* DT_ENOTFOUND unless the folder has an index with a version. */
Dt__BucketIndex *bucket_copy_read_index(const char *folder, struct pool *pool, struct dt_err *err);
/* The names of the objects that the newest version needs, with repeats. */
struct strings bucket_copy_blocks(struct pool *pool, const Dt__BucketIndex *index);
/* Writes its files in `to`, once those objects are in the folder. Never DT_ENOTFOUND. */
int bucket_copy_export(const char *folder, const Dt__BucketIndex *index, const char *to,
                       struct dt_err *err);
