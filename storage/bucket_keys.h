/* Shared by bucket_checkpoints.c, bucket_checkpoints_put.c and bucket_copy.c. */
#pragma once

#include "storage/bucket_checkpoints.h"

#define BLOCK_NAME "block-%03d"

enum {
    BLOCK_COUNT = 160,
    THE_INDEX = -1, /* in place of a block's number */
    THE_PROBE = -2  /* an object that holds nothing of worth, for trying the bucket */
};

int bucket_index_check(const Dt__BucketIndex *index, struct dt_err *err); /* which may be NULL */
const Dt__BucketContent *bucket_index_find(const Dt__BucketIndex *index, ProtobufCBinaryData hash);
int bucket_contents_compare(const void *left, const void *right);
/* Sends the request's body there. */
int bucket_index_write(const struct bucket_access *bucket, struct web *web, int block,
                       struct web_request request, struct dt_err *err);
int bucket_index_save(const struct bucket_access *bucket, Dt__BucketIndex *index,
                      struct dt_err *err);
