/* Checkpoint versions, and the lists of files that they consist of. */
#pragma once

#include "proto/file_list.h"

enum {
    MANIFEST_FILE_LIMIT = 20000,
    CONTENT_HASH_BYTES = 32
};

/* Negative, zero or positive, as strcmp. Either may be NULL. */
int version_compare(const Dt__Version *left, const Dt__Version *right);
Dt__Version *version_copy(struct pool *pool, const Dt__Version *version); /* of NULL too */
/* For a version kept by value, which is unset while its sequence is 0. */
void version_set(Dt__Version *own, const Dt__Version *version);
Dt__Version *version_if_set(struct pool *pool, const Dt__Version *own);
char *version_name(struct pool *pool, const Dt__Version *version); /* "ATTEMPT.SEQUENCE" */

static inline struct file_list manifest_files(const Dt__Manifest *manifest)
{
    return manifest ? (struct file_list){manifest->files, manifest->n_files}
                    : (struct file_list){0};
}

/* Refuses one that could lead outside the folder that it is restored into. */
int manifest_check(const Dt__Manifest *manifest, struct dt_err *err);
bool manifest_same_file(const Dt__File *left, const Dt__File *right);

bool holding_has(const Dt__Holding *holding, size_t index);
bool holding_is_whole(const Dt__Holding *holding);
