/* Making the checkpoint folder hold one version and nothing else, logs apart. */
#include "agent/checkpoint/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"
#include "proto/checkpoint_names.h"
#include "proto/file_receive.h"

struct restoring {
    struct checkpoints *checkpoints;
    struct pool pool;
    struct file_list known; /* files here whose hashes are known, with their stamps */
    struct manifests versions;
    const char *torn_folder;
    size_t torn;
};

static void gather_known(struct restoring *restoring, const struct scan *scan)
{
    struct checkpoints *checkpoints = restoring->checkpoints;
    HOLD(&checkpoints->lock);
    for (size_t i = 0; i < scan->files.count; i++) {
        const Dt__File *file = scan->files.files[i], *found = NULL;
        for (size_t k = 0; k <= checkpoints->snapshot_count && !found; k++) {
            struct file_list seen =
                k ? checkpoints->snapshots[k - 1].files : manifest_files(checkpoints->base);
            found = file_list_find(&seen, file->path);
            found = found && found->stamp == file->stamp ? found : NULL;
        }
        if (found)
            file_list_add(&restoring->pool, &restoring->known,
                          message_copy(&restoring->pool, found));
    }
}

/* Whether it is `wanted`. A file that may be is hashed, unless that has been done. */
static bool is_same(struct restoring *restoring, Dt__File *file, const Dt__File *wanted)
{
    const Dt__File *known = file_list_find(&restoring->known, file->path);
    if (!wanted || wanted->size != file->size)
        return false;
    if (known)
        file->hash = known->hash;
    if (!file->hash.len && file->kind == DT__FILE_KIND__FILE_REGULAR)
        file_hash(&restoring->pool, AT_FDCWD,
                  path_join(&restoring->pool, restoring->checkpoints->folder, file->path),
                  &(struct life_sign){0}, &file->hash, &(struct dt_err){0});
    return manifest_same_file(file, wanted);
}

/* Restoring keeps a file's time, so that tells an outdated copy from something new. */
static bool was_committed(struct restoring *restoring, const Dt__File *file)
{
    HOLD(&restoring->checkpoints->lock);
    for (size_t i = 0; i <= restoring->versions.count; i++) {
        struct file_list files =
            manifest_files(i ? restoring->versions.items[i - 1] : restoring->checkpoints->base);
        const Dt__File *committed = file_list_find(&files, file->path);
        if (committed && committed->size == file->size &&
            committed->modified_ns == file->modified_ns)
            return true;
    }
    return text_after(path_base(file->path), PARTIAL_FILE_PREFIX);
}

static int clear_away(struct restoring *restoring, const Dt__File *file, struct dt_err *err)
{
    struct pool *pool = &restoring->pool;
    char *path = path_join(pool, restoring->checkpoints->folder, file->path);
    const char *aside = path_join(pool, restoring->torn_folder, file->path);
    if (was_committed(restoring, file)) {
        unlink(path);
    } else {
        /* Only the latest such files are kept, or they would fill the disk. */
        if ((restoring->torn++ == 0 && path_remove(restoring->torn_folder, err) < 0) ||
            folder_make(path_parent(pool, aside), 0777, err) < 0)
            return -1;
        if (rename(path, aside) < 0 && (errno != EXDEV || unlink(path) < 0))
            return dt_fail_errno(err, "cannot move %s aside", file->path);
    }
    if (strchr(file->path, '/'))
        rmdir(path_parent(pool, path));
    return 0;
}

/* A script may take an empty checkpoint-N for its newest checkpoint. */
static void remove_empty_folders(const char *folder, size_t root_length, size_t depth)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings names;
    folder_list(&pool, AT_FDCWD, folder, &names, &(struct dt_err){0});
    for (size_t i = 0; i < names.count && depth < FILE_DEPTH_LIMIT; i++) {
        const char *path = path_join(&pool, folder, names.items[i]);
        struct stat info;
        if (lstat(path, &info) == 0 && S_ISDIR(info.st_mode)) {
            remove_empty_folders(path, root_length, depth + 1);
            if (strpbrk(path + root_length, "0123456789"))
                rmdir(path);
        }
    }
}

static int clear_folder(struct restoring *restoring, struct file_list wanted, struct dt_err *err)
{
    struct scan scan;
    if (scan_folder(&restoring->pool, restoring->checkpoints->folder, NULL, &scan, err) < 0)
        return -1;
    gather_known(restoring, &scan);
    for (size_t i = 0; i < scan.files.count; i++) {
        Dt__File *file = scan.files.files[i];
        if (!is_same(restoring, file, file_list_find(&wanted, file->path)) &&
            clear_away(restoring, file, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < scan.drafts.count; i++)
        if (clear_away(restoring, scan.drafts.files[i], err) < 0)
            return -1;
    remove_empty_folders(restoring->checkpoints->folder, strlen(restoring->checkpoints->folder), 0);
    return 0;
}

static int fill_folder(struct restoring *restoring, struct file_list wanted, struct dt_err *err)
{
    struct checkpoints *checkpoints = restoring->checkpoints;
    if (folder_make(checkpoints->folder, 0777, err) < 0)
        return -1;
    for (size_t i = 0; i < wanted.count; i++) {
        Dt__File *file = wanted.files[i];
        const char *path = path_join(&restoring->pool, checkpoints->folder, file->path);
        struct stat info;
        if (!file_exists(path) &&
            vault_extract(checkpoints->vault, file, checkpoints->folder, err) < 0)
            return -1;
        if (lstat(path, &info) < 0)
            return dt_fail_errno(err, "cannot restore %s", file->path);
        file_describe(file, &info);
    }
    return 0;
}

static void restoring_free(struct restoring *restoring)
{
    pool_free(&restoring->pool);
}

int restore_folder(struct checkpoints *checkpoints, Dt__Manifest *manifest, struct dt_err *err)
{
    AUTO(restoring_free) struct restoring restoring = {.checkpoints = checkpoints};
    restoring.versions = vault_manifests(&restoring.pool, checkpoints->vault);
    const char *suffix =
        path_below(checkpoints->folder, checkpoints->vault) ? "/" OWN_NAME "/torn" : TORN_SUFFIX;
    restoring.torn_folder = pool_printf(&restoring.pool, "%s%s", checkpoints->folder, suffix);
    record_save(checkpoints, DT__FOUND__FOUND_TORN, 0);
    int result = clear_folder(&restoring, manifest_files(manifest), err);
    if (restoring.torn)
        spool_note(checkpoints->spool, "moved %zu file%s of no committed checkpoint to %s%s",
                   restoring.torn, text_plural(restoring.torn), checkpoints->settings->folder,
                   suffix);
    if (result < 0 || fill_folder(&restoring, manifest_files(manifest), err) < 0)
        return -1;
    record_save_restored(checkpoints, manifest);
    return 0;
}
