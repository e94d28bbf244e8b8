/* A folder of checkpoint versions, on a node or on the laptop.
 *
 * Contents are stored under their hash, so a file that is in several versions is there once. A
 * version may be held in part. Several threads may add to a cache while one prunes it. Only "no
 * such file" counts as absent: after any other failure to read, nothing is deleted. */
#pragma once

#include <sodium.h>

#include "lib/checkpoint/manifest.h"
#include "lib/files/file_send.h"

struct manifests {
    Dt__Manifest **items; /* newest first */
    size_t count;
};

int checkpoint_cache_save_manifest(const char *cache, const Dt__Manifest *manifest,
                                   struct dt_err *err);
Dt__Manifest *checkpoint_cache_load_manifest(struct pool *pool, const char *cache,
                                             const Dt__Version *version, struct dt_err *err);
int checkpoint_cache_manifests(struct pool *pool, const char *cache, struct manifests *all,
                               struct dt_err *err);
Dt__Holding *checkpoint_cache_holding(struct pool *pool, const char *cache,
                                      const Dt__Manifest *manifest, struct dt_err *err);
/* The two newest saves that are whole here, in their newest versions. Either may be NULL. */
struct whole_saves {
    Dt__Manifest *newest, *earlier;
};

int checkpoint_cache_find_whole(struct pool *pool, const char *cache, struct whole_saves *found,
                                struct dt_err *err);

struct checkpoint_cache_keep {
    /* So many of the newest saves, and so many of the newest that are whole. It is at least two
     * until training has gone past the newest, unless room is short. */
    size_t saves;
    bool is_short_of_room;
    Dt__Version **versions;
    size_t version_count;
    struct file_list files; /* that no version has yet */
};

int checkpoint_cache_prune(const char *cache, const struct checkpoint_cache_keep *keep,
                           struct dt_err *err);
/* DT_ELIMIT unless `bytes` more would leave room for the job to write `checkpoint_bytes`. */
int checkpoint_cache_check_room(const char *cache, uint64_t bytes, uint64_t checkpoint_bytes,
                                struct dt_err *err);
char *checkpoint_cache_content_path(struct pool *pool, const char *cache, const Dt__File *file);
/* 1 if the cache has all of the file's contents, 0 if it has not, or -1. */
int checkpoint_cache_holds(const char *cache, const Dt__File *file, struct dt_err *err);

/* cache_contents.c */

/* Copies in the first `file->size` bytes that `fd` holds, and sets the file's hash and parts. What
 * it still shares with the start of `earlier`, which may be NULL, is not copied again. DT_ESTATE if
 * it is shorter. Only the thread that prunes may call this, once checkpoint_cache_check_room() has
 * passed. */
int checkpoint_cache_add(struct pool *pool, const char *cache, int fd, Dt__File *file,
                         const Dt__File *earlier, struct dt_err *err);
/* 1 if what `fd` holds begins with all of `file`, 0 if it does not, or -1 and errno. */
int file_begins_with(int fd, const Dt__File *file);
/* Writes an entry of a manifest at `path`. Damaged contents are dropped: DT_ENOTFOUND. */
int checkpoint_cache_extract(const char *cache, const Dt__File *file, const char *path,
                             struct transfer_meter meter, struct dt_err *err);
/* Writes those of the files that `folder` lacks. Follows no link, and makes none that leads out. */
int checkpoint_cache_export(const char *cache, struct file_list files, const char *folder,
                            struct dt_err *err);
/* Drops any of its contents that are damaged. */
int checkpoint_cache_verify(const char *cache, const Dt__Manifest *manifest, struct dt_err *err);
/* To the disk, but for what `flushed`, which may be NULL, has too. */
int checkpoint_cache_flush(const char *cache, const Dt__Manifest *manifest,
                           const Dt__Manifest *flushed, struct dt_err *err);

/* Hashes all that `from` holds, and copies it to `to` unless that is negative. */
int checkpoint_cache_pour(int from, int to, crypto_generichash_state *hash, uint64_t *bytes);
bool checkpoint_cache_hash_matches(crypto_generichash_state *hash, const Dt__File *file);
