/* Saves belong to their run. A job goes on from the cache's only if they are its own script's and
 * that has not succeeded, or if it is told to. Others are set aside, and stay results. */
#include "agent/checkpoint/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "agent/workspace/claim.h"
#include "common/io.h"
#include "common/text.h"
#include "lib/checkpoint/save_layout.h"

#define NO_FILES_FINGERPRINT 1

struct taking {
    struct checkpoints *checkpoints;
    struct pool pool;
    Dt__StoredCheckpointCache *stored;
    Dt__StoredOwner *owner;
    struct manifests versions;
    struct scope scope;
    const char *tag;
};

static void taking_free(struct taking *taking)
{
    pool_free(&taking->pool);
}

static bool is_anothers(const struct taking *taking)
{
    const Dt__CheckpointSettings *settings = taking->checkpoints->settings;
    const char *folder = taking->stored ? taking->stored->folder : "";
    if (taking->checkpoints->spec->standalone || settings->resume)
        return false;
    bool is_known = taking->owner && *taking->owner->owner;
    bool is_other_folder =
        *folder && (*settings->folder || !is_known) && !text_equal(folder, settings->folder);
    bool is_other_script = is_known && !text_equal(taking->owner->owner, settings->owner);
    /* A run that has succeeded is over, and would not train at all from its last save. */
    bool is_finished = is_known && taking->owner->has_succeeded;
    return is_other_folder || is_other_script || is_finished;
}

/* On the user's own host the files outlast the node, and with it the record of them. */
static bool is_left_by_another(struct taking *taking)
{
    const struct checkpoints *checkpoints = taking->checkpoints;
    const char *owner = claim_owner_of_saves(&taking->pool, checkpoints->node->workspace.path);
    return !taking->stored && !checkpoints->spec->standalone && !checkpoints->settings->resume &&
           *owner && !text_equal(owner, checkpoints->settings->owner);
}

/* With no coordinator the folder is the user's own, so nothing in it is moved. */
static int refuse_anothers(const struct taking *taking, struct dt_err *err)
{
    const Dt__CheckpointSettings *settings = taking->checkpoints->settings;
    const char *owner = taking->owner ? taking->owner->owner : "";
    bool has_save = taking->versions.count && version_has_save(taking->versions.items[0]->version);
    bool is_other_script = *owner && *settings->owner && !text_equal(owner, settings->owner);
    if (!has_save || settings->resume || !is_other_script)
        return 0;
    return dt_fail(err, DT_ESTATE, "--resume to go on from them, or another --checkpoint-dir",
                   "the saves in %s are those of %.200s", taking->checkpoints->folder, owner);
}

static bool has_earlier_saves(const struct taking *taking, const char *folder)
{
    struct file_list files =
        manifest_files(taking->versions.count ? taking->versions.items[0] : NULL);
    for (size_t i = 0; i < files.count; i++)
        if (files.files[i]->kind != DT__FILE_KIND__FILE_FOLDER &&
            path_below(folder, files.files[i]->path))
            return true;
    return taking->stored && text_equal(taking->stored->folder, folder);
}

/* A folder of saves may hold code too, which git tracks there. Returns whether it has more. */
static bool find_code_in(struct taking *taking, const char *folder, const char *real,
                         struct strings *code)
{
    struct pool *pool = &taking->pool;
    AUTO(io_close) int fd = open(real, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct file_list all = {0};
    bool has_more =
        file_list_walk(pool, &(struct walk){.root_fd = fd}, "", &all, &(struct dt_err){0}) < 0;
    for (size_t i = 0; i < all.count; i++) {
        const char *path = all.files[i]->path;
        struct stat info;
        if (fstatat(fd, path, &info, AT_SYMLINK_NOFOLLOW) < 0 ||
            !scope_is_code(&taking->scope, path_join(pool, folder, path), &info))
            has_more = true;
        else if (!S_ISDIR(info.st_mode))
            strings_add(pool, code, path);
    }
    return has_more;
}

static int set_folder_aside(struct taking *taking, const char *folder, struct dt_err *err)
{
    struct pool *pool = &taking->pool;
    const char *path = scope_locate(&taking->scope, pool, folder), *real = path_real(pool, path);
    if (!real)
        return errno == ENOENT ? 0 : dt_fail_errno(err, "cannot look at %s", folder);
    const char *suffix = pool_printf(pool, SET_ASIDE_MARK "%s", taking->tag);
    const char *aside = pool_printf(pool, "%s%s", real, suffix);
    struct strings code = {0};
    if (!find_code_in(taking, folder, real, &code))
        return 0;
    /* Behind a link, the new name needs a link too, or it would be no result. */
    bool is_linked = !text_equal(real, path);
    if (rename(real, aside) < 0 || (is_linked && mkdir(real, 0777) < 0) ||
        (is_linked && symlink(aside, pool_printf(pool, "%s%s", path, suffix)) < 0 &&
         errno != EEXIST))
        return dt_fail_errno(err, "cannot set %s aside", folder);
    for (size_t i = 0; i < code.count; i++) {
        const char *own = path_join(pool, real, code.items[i]);
        if (folder_make(path_parent(pool, own), 0777, err) < 0 ||
            restore_move(path_join(pool, aside, code.items[i]), own, err) < 0)
            return -1;
    }
    spool_note(taking->checkpoints->spool, "the earlier checkpoints are now in %s%s", folder,
               suffix);
    return 0;
}

/* With no folder named, the script would find its old save wherever it put that. */
static int set_saves_aside(struct taking *taking, const char *aside, struct dt_err *err)
{
    struct pool *pool = &taking->pool;
    struct file_list files =
        manifest_files(taking->versions.count ? taking->versions.items[0] : NULL);
    size_t moved = 0;
    for (size_t i = 0; i < files.count; i++) {
        const Dt__File *file = files.files[i];
        const char *path = scope_locate(&taking->scope, pool, file->path);
        const char *to = path_join(pool, scope_locate(&taking->scope, pool, aside), file->path);
        struct stat info;
        if (file->kind == DT__FILE_KIND__FILE_FOLDER || lstat(path, &info) < 0 ||
            scope_is_code(&taking->scope, file->path, &info))
            continue;
        if (folder_make(path_parent(pool, to), 0777, err) < 0 || restore_move(path, to, err) < 0)
            return -1;
        restore_remove_empty_folders(&taking->scope, file->path);
        moved++;
    }
    if (moved)
        spool_note(taking->checkpoints->spool, "the earlier job's files are now in %s", aside);
    return 0;
}

/* The cache is about to be emptied. */
static int save_what_only_it_has(struct taking *taking, const char *aside, struct dt_err *err)
{
    struct pool *pool = &taking->pool;
    const Dt__StoredCheckpointCache *stored = taking->stored;
    bool was_fetched =
        stored && stored->left_at && taking->scope.record->held_until >= stored->left_at;
    struct kept_request request = {taking->checkpoints->cache, &taking->scope, stored,
                                   taking->owner && taking->owner->has_succeeded, false};
    struct file_list kept = {0};
    if (was_fetched || !stored)
        return 0;
    if (kept_list(&request, pool, &kept, err) < 0)
        return -1;
    return kept.count ? checkpoint_cache_export(request.cache, kept,
                                                scope_locate(&taking->scope, pool, aside), err)
                      : 0;
}

static int set_aside(struct taking *taking, struct dt_err *err)
{
    struct checkpoints *checkpoints = taking->checkpoints;
    struct strings named = checkpoints->layout.named;
    bool is_fresh = checkpoints->settings->fresh;
    bool is_same_script =
        taking->owner && text_equal(taking->owner->owner, checkpoints->settings->owner);
    taking->scope = checkpoints_scope(checkpoints, &taking->pool);
    taking->tag = text_random_hex(&taking->pool, 2);
    const char *aside = pool_printf(&taking->pool, WORKSPACE_NAME SET_ASIDE_MARK "%s", taking->tag);
    if (save_what_only_it_has(taking, aside, err) < 0)
        return -1;
    for (size_t i = 0; i < named.count; i++) {
        bool holds_old_saves =
            is_fresh || has_earlier_saves(taking, named.items[i]) || is_left_by_another(taking);
        if (holds_old_saves && set_folder_aside(taking, named.items[i], err) < 0)
            return -1;
    }
    /* Another script's files stay, as this job may be meant to read them. */
    bool would_resume = is_fresh || is_same_script;
    if (!named.count && would_resume && set_saves_aside(taking, aside, err) < 0)
        return -1;
    const Dt__Manifest *newest = taking->versions.count ? taking->versions.items[0] : NULL;
    if (!would_resume && newest && *newest->resume &&
        file_exists(scope_locate(&taking->scope, &taking->pool, newest->resume)))
        spool_note(
            checkpoints->spool,
            "an earlier job's save is still at %.300s, for this one to read; --fresh sets it aside",
            newest->resume);
    /* The watcher of the job before may still be at its last copy. */
    pthread_mutex_lock(&checkpoints->node->watching);
    int result = path_remove(checkpoints->cache, err);
    pthread_mutex_unlock(&checkpoints->node->watching);
    return result;
}

int take_over(struct checkpoints *checkpoints, struct dt_err *err)
{
    AUTO(taking_free) struct taking taking = {.checkpoints = checkpoints};
    const Dt__JobSpec *spec = checkpoints->spec;
    const Dt__StoredWorkspace *workspace =
        workspace_record(&checkpoints->node->workspace, &taking.pool);
    /* Anything that is in a named folder already has been put there by hand. */
    int64_t began = spec->standalone ? workspace->results_since : workspace->job_began;
    checkpoints->record =
        (struct record){began, began, .position = (uint32_t)checkpoints->position,
                        .left = DT__FOUND__FOUND_TORN, .fingerprint = NO_FILES_FINGERPRINT};
    if (cache_record_load(&taking.pool, checkpoints->cache, &taking.stored, &taking.owner, err) <
            0 ||
        checkpoint_cache_manifests(&taking.pool, checkpoints->cache, &taking.versions, err) < 0)
        return -1;
    if (spec->standalone && refuse_anothers(&taking, err) < 0)
        return -1;
    bool is_same_job = taking.stored && text_equal(taking.stored->job_id, spec->id);
    bool starts_anew = !is_same_job && (checkpoints->settings->fresh || is_anothers(&taking) ||
                                        is_left_by_another(&taking));
    if (starts_anew && set_aside(&taking, err) < 0)
        return -1;
    if (!spec->standalone)
        claim_note_owner_of_saves(checkpoints->node->workspace.path, checkpoints->settings->owner);
    if (!starts_anew && (taking.stored || taking.versions.count)) {
        checkpoints->record.fingerprint = 0;
        checkpoints->record.has_succeeded = taking.owner && taking.owner->has_succeeded;
    }
    if (!starts_anew && taking.stored)
        cache_record_adopt(checkpoints, taking.stored);
    if (is_same_job && !spec->standalone && taking.owner)
        return 0;
    return cache_record_save(checkpoints, err) < 0
               ? -1
               : cache_record_save_owner(checkpoints, false, err);
}

Dt__StoredOwner *checkpoints_owner(const struct local_node *node, struct pool *pool,
                                   struct dt_err *err)
{
    const char *cache = path_join(pool, node->state_folder, CHECKPOINT_CACHE_FOLDER);
    Dt__StoredCheckpointCache *stored;
    Dt__StoredOwner *owner;
    struct manifests versions;
    if (cache_record_load(pool, cache, &stored, &owner, err) < 0 ||
        checkpoint_cache_manifests(pool, cache, &versions, err) < 0)
        return NULL;
    bool has_save = versions.count && version_has_save(versions.items[0]->version);
    return owner && has_save ? owner : NEW_MESSAGE(pool, stored_owner);
}
