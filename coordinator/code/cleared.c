#include "coordinator/code/cleared.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/files.h"
#include "coordinator/base/home.h"
#include "proto/enrolment.h"

#define LARGEST_RECORD (64 * MIB)
#define DAY_MS MINUTES(24 * 60)
#define COARSEST_TIMES_MS SECONDS(2) /* FAT's */
#define NS_PER_MS 1000000

enum {
    FEWEST_WORTH_SAVING = 100 /* fewer are read again sooner than a person would notice */
};

/* The record is the sorted fingerprints and nothing else. */
struct cleared_files {
    struct pool *pool;
    const char *record;
    int64_t began_ms;
    uint8_t key[crypto_shorthash_KEYBYTES];
    uint64_t *known, *kept;
    size_t known_count, kept_count, added_count;
};

static int compare_fingerprints(const void *first, const void *second)
{
    uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

/* The change time is there because no tool can set it back, as `cp -p` does the other. */
static uint64_t fingerprint_of(const struct cleared_files *cleared, const char *path,
                               const struct stat *info)
{
    uint64_t facts[] = {0, info->st_ino, (uint64_t)info->st_size, (uint64_t)stat_modified_ns(info),
                        (uint64_t)stat_changed_ns(info)};
    crypto_shorthash((uint8_t *)&facts[0], (const uint8_t *)path, strlen(path), cleared->key);
    uint64_t fingerprint;
    crypto_shorthash((uint8_t *)&fingerprint, (const uint8_t *)facts, sizeof facts, cleared->key);
    return fingerprint;
}

struct cleared_files *cleared_files_load(struct pool *pool, const char *folder)
{
    struct cleared_files *cleared = pool_alloc(pool, sizeof *cleared);
    *cleared = (struct cleared_files){
        .pool = pool,
        .record = home_path(pool, "cleared/%s.v1", build_id(pool, folder, strlen(folder))),
        .began_ms = clock_wall_ms()};
    /* A newer dtrain may know more kinds of credential, so no verdict outlasts the version or the
     * day. */
    const char *era =
        pool_printf(pool, DTRAIN_VERSION " %lld", (long long)(cleared->began_ms / DAY_MS));
    crypto_generichash(cleared->key, sizeof cleared->key, (const uint8_t *)era, strlen(era), NULL,
                       0);
    AUTO(buf_free) struct buf record = {0};
    if (file_read(cleared->record, LARGEST_RECORD, &record, &(struct dt_err){0}) == 0) {
        cleared->known = pool_copy(pool, record.data, record.len);
        cleared->known_count = record.len / sizeof *cleared->known;
    }
    return cleared;
}

bool cleared_files_recall(struct cleared_files *cleared, const char *path, const struct stat *info)
{
    if (!cleared->known_count)
        return false;
    uint64_t fingerprint = fingerprint_of(cleared, path, info);
    if (!bsearch(&fingerprint, cleared->known, cleared->known_count, sizeof fingerprint,
                 compare_fingerprints))
        return false;
    POOL_APPEND(cleared->pool, cleared->kept, cleared->kept_count, fingerprint);
    return true;
}

void cleared_files_add(struct cleared_files *cleared, const char *path, const struct stat *info)
{
    /* A file this new could be written again without its times moving. */
    if (stat_changed_ns(info) / NS_PER_MS > cleared->began_ms - COARSEST_TIMES_MS)
        return;
    POOL_APPEND(cleared->pool, cleared->kept, cleared->kept_count,
                fingerprint_of(cleared, path, info));
    cleared->added_count++;
}

void cleared_files_save(struct cleared_files *cleared)
{
    if (cleared->added_count < FEWEST_WORTH_SAVING)
        return;
    qsort(cleared->kept, cleared->kept_count, sizeof *cleared->kept, compare_fingerprints);
    struct dt_err ignored;
    if (folder_make(path_parent(cleared->pool, cleared->record), 0700, &ignored) == 0)
        file_replace(cleared->record, cleared->kept, cleared->kept_count * sizeof *cleared->kept,
                     0600, SURVIVES_CRASH, &ignored);
}
