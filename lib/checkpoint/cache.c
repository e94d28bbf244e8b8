#include "lib/checkpoint/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/units.h"

#define VERSIONS "versions"
#define CONTENTS "contents"
#define MOST_SPARE_BYTES GIB
#define SPARE_SHARE 20

enum {
    HASH_DIGITS = 2 * CONTENT_HASH_BYTES
};

/* The names sort as the versions do. */
static char *manifest_path(struct pool *pool, const char *cache, const Dt__Version *version)
{
    return pool_printf(pool, "%s/" VERSIONS "/%020" PRIu64 "-%010u-%010u", cache, version->epoch,
                       version->attempt, version->sequence);
}

static char *content_name(struct pool *pool, const Dt__File *file)
{
    return sodium_bin2hex(pool_alloc(pool, HASH_DIGITS + 1), HASH_DIGITS + 1, file->hash.data,
                          MIN(file->hash.len, CONTENT_HASH_BYTES));
}

char *checkpoint_cache_content_path(struct pool *pool, const char *cache, const Dt__File *file)
{
    return pool_printf(pool, "%s/" CONTENTS "/%s", cache, content_name(pool, file));
}

static int make_folders(const char *cache, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (folder_make(path_join(&pool, cache, VERSIONS), 0700, err) < 0)
        return -1;
    return folder_make(path_join(&pool, cache, CONTENTS), 0700, err);
}

int checkpoint_cache_save_manifest(const char *cache, const Dt__Manifest *manifest,
                                   struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (manifest_check(manifest, err) < 0 || make_folders(cache, err) < 0)
        return -1;
    Dt__Manifest copy = *manifest;
    return message_save(manifest_path(&pool, cache, manifest->version), &copy, SURVIVES_POWER_LOSS,
                        err);
}

static Dt__Manifest *load(struct pool *pool, const char *path, struct dt_err *err)
{
    Dt__Manifest *manifest = message_load(pool, &dt__manifest__descriptor, path, err);
    if (manifest && manifest_check(manifest, err) < 0) {
        dt_err_prefix(err, "%s is damaged", path);
        manifest = NULL;
    }
    if (!manifest && err->code == DT_EPROTO)
        dt_err_hint(err, "delete that file, to go on from the version before");
    return manifest;
}

Dt__Manifest *checkpoint_cache_load_manifest(struct pool *pool, const char *cache,
                                             const Dt__Version *version, struct dt_err *err)
{
    return load(pool, manifest_path(pool, cache, version), err);
}

int checkpoint_cache_manifests(struct pool *pool, const char *cache, struct manifests *all,
                               struct dt_err *err)
{
    *all = (struct manifests){0};
    struct strings names;
    const char *folder = path_join(pool, cache, VERSIONS);
    if (folder_list(pool, AT_FDCWD, folder, &names, err) < 0)
        return -1;
    for (size_t i = names.count; i-- > 0;) {
        if (strchr(names.items[i], '.')) /* a draft */
            continue;
        Dt__Manifest *manifest = load(pool, path_join(pool, folder, names.items[i]), err);
        if (manifest)
            POOL_APPEND(pool, all->items, all->count, manifest);
        else if (err->code != DT_ENOTFOUND) /* it may have been pruned just now */
            return -1;
    }
    return 0;
}

static int holds_content(const char *cache, const Dt__File *content, struct dt_err *err)
{
    if (content->kind != DT__FILE_KIND__FILE_REGULAR)
        return 1;
    AUTO(pool_free) struct pool pool = {0};
    struct stat info;
    if (stat(checkpoint_cache_content_path(&pool, cache, content), &info) == 0)
        return (uint64_t)info.st_size == content->size;
    return errno == ENOENT ? 0 : dt_fail_errno(err, "cannot look at the copy of %s", content->path);
}

int checkpoint_cache_holds(const char *cache, const Dt__File *file, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct file_list contents = file_contents(&pool, file);
    int holds = 1;
    for (size_t i = 0; i < contents.count && holds > 0; i++)
        holds = holds_content(cache, contents.files[i], err);
    return holds;
}

Dt__Holding *checkpoint_cache_holding(struct pool *pool, const char *cache,
                                      const Dt__Manifest *manifest, struct dt_err *err)
{
    AUTO(pool_free) struct pool scratch = {0};
    struct file_list contents = manifest_contents(&scratch, manifest);
    Dt__Holding *holding = NEW_MESSAGE(pool, holding);
    holding->version = version_copy(pool, manifest->version);
    holding->file_count = (uint32_t)contents.count;
    holding->files.len = (contents.count + 7) / 8;
    holding->files.data = pool_alloc(pool, holding->files.len);
    for (size_t i = 0; i < contents.count; i++) {
        int holds = holds_content(cache, contents.files[i], err);
        if (holds < 0)
            return NULL;
        holding->files.data[i / 8] |= (uint8_t)(holds << i % 8);
    }
    if ((holding->is_whole = holding_is_whole(holding)))
        holding->files.len = 0;
    return holding;
}

int checkpoint_cache_find_whole(struct pool *pool, const char *cache, struct whole_saves *found,
                                struct dt_err *err)
{
    *found = (struct whole_saves){0};
    struct manifests all;
    if (checkpoint_cache_manifests(pool, cache, &all, err) < 0)
        return -1;
    for (size_t i = 0; i < all.count && !found->earlier; i++) {
        if (found->newest && version_same_save(found->newest->version, all.items[i]->version))
            continue;
        const Dt__Holding *holding = checkpoint_cache_holding(pool, cache, all.items[i], err);
        if (!holding)
            return -1;
        if (holding->is_whole)
            *(found->newest ? &found->earlier : &found->newest) = all.items[i];
    }
    return 0;
}

static int compare_names(const void *left, const void *right)
{
    return strncmp(*(char *const *)left, *(char *const *)right, HASH_DIGITS);
}

static void add_names(struct pool *pool, struct strings *names, struct file_list files)
{
    struct file_list contents =
        manifest_contents(pool, &(Dt__Manifest){.files = files.files, .n_files = files.count});
    for (size_t i = 0; i < contents.count; i++)
        if (contents.files[i]->hash.len)
            strings_add(pool, names, content_name(pool, contents.files[i]));
}

/* Of versions that are offered newest first, takes the first of each of so many saves. */
struct quota {
    size_t left;
    const Dt__Version *last;
};

static bool quota_takes(struct quota *quota, const Dt__Version *version)
{
    if (!quota->left || (quota->last && version_same_save(quota->last, version)))
        return false;
    quota->left--;
    quota->last = version;
    return true;
}

static int choose_kept(struct pool *pool, const char *cache,
                       const struct checkpoint_cache_keep *keep, struct manifests all,
                       bool *is_kept, struct dt_err *err)
{
    bool needs_fallback = all.count && !all.items[0]->is_proven && !keep->is_short_of_room;
    struct quota any = {MAX(keep->saves, needs_fallback ? 2 : 1), NULL}, whole = any;
    for (size_t i = 0; i < all.count; i++) {
        const Dt__Version *version = all.items[i]->version;
        const Dt__Holding *holding = checkpoint_cache_holding(pool, cache, all.items[i], err);
        if (!holding)
            return -1;
        is_kept[i] = quota_takes(&any, version);
        is_kept[i] |= holding->is_whole && quota_takes(&whole, version);
        for (size_t k = 0; k < keep->version_count; k++)
            is_kept[i] |= version_compare(keep->versions[k], version) == 0;
    }
    return 0;
}

static int remove_file(const char *path, struct dt_err *err)
{
    return unlink(path) == 0 || errno == ENOENT ? 0 : dt_fail_errno(err, "cannot remove %s", path);
}

int checkpoint_cache_prune(const char *cache, const struct checkpoint_cache_keep *keep,
                           struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings present, live = {0};
    struct manifests all;
    /* Listed first, so that what arrives meanwhile, after its manifest, is left alone. */
    const char *folder = path_join(&pool, cache, CONTENTS);
    if (folder_list(&pool, AT_FDCWD, folder, &present, err) < 0 ||
        checkpoint_cache_manifests(&pool, cache, &all, err) < 0)
        return -1;
    bool *is_kept = POOL_NEW(&pool, bool, all.count + 1);
    if (choose_kept(&pool, cache, keep, all, is_kept, err) < 0)
        return -1;
    add_names(&pool, &live, keep->files);
    for (size_t i = 0; i < all.count; i++) {
        if (is_kept[i])
            add_names(&pool, &live, manifest_files(all.items[i]));
        else if (remove_file(manifest_path(&pool, cache, all.items[i]->version), err) < 0)
            return -1;
    }
    if (live.count)
        qsort(live.items, live.count, sizeof(char *), compare_names);
    for (size_t i = 0; i < present.count; i++) {
        bool is_live = live.count && bsearch(&present.items[i], live.items, live.count,
                                             sizeof(char *), compare_names);
        if (!is_live && remove_file(path_join(&pool, folder, present.items[i]), err) < 0)
            return -1;
    }
    return 0;
}

int checkpoint_cache_check_room(const char *cache, uint64_t bytes, uint64_t checkpoint_bytes,
                                struct dt_err *err)
{
    struct statvfs disk;
    if (make_folders(cache, err) < 0)
        return -1;
    if (bytes == 0 || statvfs(cache, &disk) < 0 || !disk.f_blocks) /* some mounts give no size */
        return 0;
    uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    uint64_t spare = MIN((uint64_t)disk.f_blocks * disk.f_frsize / SPARE_SHARE, MOST_SPARE_BYTES);
    if (free_bytes >= bytes + checkpoint_bytes + spare)
        return 0;
    return dt_fail(err, DT_ELIMIT, "a larger --disk, or a smaller --keep-checkpoints",
                   "a copy of %s would leave too little of the disk", format_size(bytes).text);
}
