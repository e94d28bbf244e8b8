/* A folder of checkpoint versions, on a node or on the laptop.
 *
 * Contents are stored under their hash, so a file that is in several versions is there once. A
 * version may be held in part. Several threads may add to a vault while one prunes it. */
#pragma once

#include <sodium.h>

#include "proto/manifest.h"

struct manifests {
    Dt__Manifest **items; /* newest first */
    size_t count;
};

int vault_save_manifest(const char *vault, const Dt__Manifest *manifest, struct dt_err *err);
Dt__Manifest *vault_load_manifest(struct pool *pool, const char *vault, const Dt__Version *version,
                                  struct dt_err *err);
struct manifests vault_manifests(struct pool *pool, const char *vault);
Dt__Holding *vault_holding(struct pool *pool, const char *vault, const Dt__Manifest *manifest);
Dt__Manifest *vault_newest_whole(struct pool *pool, const char *vault); /* or NULL */

struct vault_keep {
    size_t newest; /* so many of the newest, and so many of the newest that are whole */
    Dt__Version **versions;
    size_t version_count;
    struct file_list files; /* that no version has yet */
};

void vault_prune(const char *vault, const struct vault_keep *keep);

/* DT_ELIMIT unless `bytes` more would leave room for the job to write `checkpoint_bytes`. */
int vault_check_room(const char *vault, uint64_t bytes, uint64_t checkpoint_bytes,
                     struct dt_err *err);
/* Copies in what `fd` holds, and sets the file's hash. DT_ESTATE if it is no longer as described.
 * Only the thread that prunes may call this. */
int vault_add(struct pool *pool, const char *vault, int fd, Dt__File *file, struct dt_err *err);
/* Writes a file or link of a manifest below `folder`. Damaged contents are dropped: DT_ENOTFOUND.
 */
int vault_extract(const char *vault, const Dt__File *file, const char *folder, struct dt_err *err);
/* Drops any of its contents that are damaged. */
void vault_verify(const char *vault, const Dt__Manifest *manifest);
void vault_flush(const char *vault, const Dt__Manifest *manifest); /* to the disk */
/* Puts the newest whole version in the place of `folder`. */
int vault_export(const char *vault, const char *folder, struct dt_err *err);

char *vault_content_path(struct pool *pool, const char *vault, const Dt__File *file);
/* Hashes all that `from` holds, and copies it to `to` unless that is negative. */
int vault_pour(int from, int to, crypto_generichash_state *hash, uint64_t *bytes);
bool vault_hash_matches(crypto_generichash_state *hash, const Dt__File *file);
