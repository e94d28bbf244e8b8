/* Checkpoint versions, and the lists of files that they consist of. */
#pragma once

#include "lib/files/file_list.h"

#define COMMITTED_SUFFIX ".committed"
#define TORN_SUFFIX ".torn"
#define WORKSPACE_NAME "workspace" /* before either, for what lies in no --checkpoint-dir */

enum {
    CONTENT_HASH_BYTES = 32,
    NO_SAVE_YET = 1 /* as a version's `save` */
};

/* Negative, zero or positive, as strcmp. Either may be NULL. */
int version_compare(const Dt__Version *left, const Dt__Version *right);
Dt__Version *version_copy(struct pool *pool, const Dt__Version *version); /* of NULL too */
/* For a version kept by value, which is unset while its sequence is 0. */
void version_set(Dt__Version *own, const Dt__Version *version);
Dt__Version *version_if_set(struct pool *pool, const Dt__Version *own);
char *version_name(struct pool *pool, const Dt__Version *version); /* "ATTEMPT.SEQUENCE" */
bool version_same_save(const Dt__Version *left, const Dt__Version *right);
bool version_has_save(const Dt__Version *version);

static inline struct file_list manifest_files(const Dt__Manifest *manifest)
{
    return manifest ? (struct file_list){manifest->files, manifest->n_files}
                    : (struct file_list){0};
}

/* What is stored and sent of a file: itself, or one entry for each of its parts. */
struct file_list file_contents(struct pool *pool, const Dt__File *file);
struct file_list manifest_contents(struct pool *pool, const Dt__Manifest *manifest);

/* The files of its newest save: those in {checkpoint}, and those that are written with them. */
struct file_list manifest_save(struct pool *pool, const Dt__Manifest *manifest);

/* Where a job keeps its files, which need not be as the job that made a version did. */
struct file_layout {
    bool is_of_workspace;
    const char *folder;   /* as in a Manifest */
    struct strings named; /* all --checkpoint-dirs, as layout_newest_save() takes them */
};

/* A copy with the paths that it has in that layout, and with all that format 1 did not say. */
Dt__Manifest *manifest_in_layout(struct pool *pool, const Dt__Manifest *manifest,
                                 const struct file_layout *layout);
/* `path` with the suffix after its --checkpoint-dir, or below WORKSPACE_NAME and the suffix. */
char *path_beside(struct pool *pool, struct strings named, const char *path, const char *suffix);
/* The name under which a node's copy is kept when a lower node has written `path` too. */
char *path_of_own_copy(struct pool *pool, uint32_t writer, const char *path);
/* The name that the script gave the file. */
const char *file_own_path(const Dt__File *file);

/* Refuses one with a name that leads outside, or through one of its own links. */
int manifest_check(const Dt__Manifest *manifest, struct dt_err *err);
bool manifest_same_file(const Dt__File *left, const Dt__File *right);

bool holding_has(const Dt__Holding *holding, size_t index);
bool holding_is_whole(const Dt__Holding *holding);
