/* Making the job's files on this node those of one version. Logs that go further stay. */
#include "agent/checkpoint/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "agent/checkpoint/formats.h"
#include "agent/checkpoint/habits.h"
#include "common/io.h"
#include "common/text.h"
#include "lib/checkpoint/save_layout.h"
#include "lib/job/job_state.h"

#define SAME_SAVE_NS (MINUTES(10) * 1000000)

struct restoring {
    struct checkpoints *checkpoints;
    const Dt__Manifest *manifest;
    struct pool pool;
    struct scope scope;
    struct file_list wanted, here, inherited;
    struct file_list seen; /* as the watcher last saw them, with their uses and hashes */
    struct file_list kept; /* that are in use, and go further than the version */
    struct manifests versions;
    struct record record;
    const char *doubted;
    struct strings torn_folders;
    size_t torn;
};

static void restoring_free(struct restoring *restoring)
{
    pool_free(&restoring->pool);
}

static void gather_seen(struct restoring *restoring)
{
    struct checkpoints *checkpoints = restoring->checkpoints;
    HOLD(&checkpoints->lock);
    restoring->inherited = manifest_files(checkpoints->placed);
    struct known_files known = {{{0}, restoring->inherited}};
    if (checkpoints->snapshot_count)
        known.lists[0] = checkpoints->snapshots[checkpoints->snapshot_count - 1].files;
    for (size_t i = 0; i < restoring->here.count; i++) {
        const Dt__File *file = restoring->here.files[i];
        const Dt__File *seen = known_find(&known, file->path, file->stamp);
        if (seen || (seen = known_find(&known, file->path, 0)))
            file_list_add(&restoring->pool, &restoring->seen, message_copy(&restoring->pool, seen));
    }
    restoring->record = checkpoints->record;
    restoring->doubted = pool_string(&restoring->pool, checkpoints->order->doubted);
}

static bool begins_with(const Dt__File *file, const Dt__File *wanted)
{
    AUTO(io_close) int fd = tree_open(file->origin);
    return wanted->kind == DT__FILE_KIND__FILE_REGULAR && file->size >= wanted->size &&
           file_begins_with(fd, wanted) > 0;
}

/* A file that may be is hashed, unless that has been done. */
static bool is_same(const struct restoring *restoring, const Dt__File *file, const Dt__File *wanted)
{
    if (!wanted || wanted->kind != file->kind || wanted->size != file->size)
        return false;
    if (file->kind != DT__FILE_KIND__FILE_REGULAR)
        return file->kind == DT__FILE_KIND__FILE_FOLDER || text_equal(file->target, wanted->target);
    const Dt__File *seen = file_list_find(&restoring->seen, file->path);
    if (wanted->stamp == file->stamp && wanted->modified_ns == file->modified_ns)
        return true; /* it was copied from this very file */
    if (seen && seen->stamp == file->stamp && !seen->n_parts && !wanted->n_parts)
        return manifest_same_file(seen, wanted);
    return begins_with(file, wanted);
}

static Dt__FileUse use_of(const struct restoring *restoring, const Dt__File *file)
{
    const Dt__File *seen = file_list_find(&restoring->seen, file->path);
    const Dt__File *wanted = file_list_find(&restoring->wanted, file->path);
    bool is_of_format_1 = restoring->manifest && !restoring->manifest->version->save;
    if (is_of_format_1 && !wanted && name_is_log(file->path))
        return DT__FILE_USE__USE_APPENDED;
    if (seen && seen->use)
        return seen->use;
    return wanted ? wanted->use : DT__FILE_USE__USE_SAVED;
}

/* A journal goes or stays with its database. */
static const char *head_of(struct restoring *restoring, const char *path)
{
    size_t length = format_database_length(path);
    const char *database = length ? pool_copy(&restoring->pool, path, length) : NULL;
    const Dt__File *file = database ? file_list_find(&restoring->here, database) : NULL;
    return file && use_of(restoring, file) == DT__FILE_USE__USE_LIVE ? database : path;
}

static bool goes_further(struct restoring *restoring, const Dt__File *file)
{
    const char *head = head_of(restoring, file->path);
    if (head != file->path)
        return file_list_find(&restoring->kept, head);
    const Dt__File *wanted = file_list_find(&restoring->wanted, file->path);
    Dt__FileUse use = use_of(restoring, file);
    if (!use || file->kind != DT__FILE_KIND__FILE_REGULAR)
        return false;
    /* Under another rank, the script would go on with another's rows. */
    const Dt__File *copy = file_list_find(&restoring->inherited, file->path);
    bool is_anothers =
        copy && copy->stamp == file->stamp && copy->writer != restoring->record.position;
    if (is_anothers || restoring->record.position != restoring->checkpoints->position)
        return false;
    if (!wanted)
        return true;
    if (use == DT__FILE_USE__USE_APPENDED)
        return begins_with(file, wanted);
    /* A database cannot be compared, so it stays if the version's copy is an older one of it. */
    bool is_own = wanted->use && wanted->writer == restoring->checkpoints->position;
    return is_own && file->modified_ns >= wanted->modified_ns;
}

static bool is_as_restored(const struct restoring *restoring, const Dt__File *file)
{
    const Dt__File *copy = file_list_find(&restoring->inherited, file->path);
    return copy && copy->stamp == file->stamp;
}

/* Restoring keeps a file's time, so that tells an outdated copy from something new. */
static bool is_held_elsewhere(struct restoring *restoring, const Dt__File *file)
{
    const Dt__Version *restored = restoring->manifest ? restoring->manifest->version : NULL;
    const Dt__Manifest *placed = restoring->checkpoints->placed;
    if (is_as_restored(restoring, file) && version_compare(placed->version, restored) <= 0)
        return true; /* it was restored, and the job has replaced it since */
    for (size_t i = 0; i < restoring->versions.count; i++) {
        const Dt__Manifest *version = restoring->versions.items[i];
        struct file_list files = manifest_files(version);
        struct file_role role = {.path = file->path, .writer = restoring->record.position};
        const Dt__File *committed = role_file(&role, &files);
        bool is_that_file = committed && committed->size == file->size &&
                            committed->modified_ns == file->modified_ns;
        if (is_that_file && version_compare(version->version, restored) <= 0)
            return true;
    }
    return false;
}

int restore_move(const char *path, const char *to, struct dt_err *err)
{
    if (rename(path, to) == 0 || errno == ENOENT)
        return 0;
    struct stat info;
    if (errno != EXDEV || lstat(path, &info) < 0)
        return dt_fail_errno(err, "cannot move %s aside", path);
    if (S_ISREG(info.st_mode)) {
        AUTO(io_close) int from = tree_open(path);
        AUTO(io_close) int copy = open(to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        crypto_generichash_state unused;
        if (from < 0 || copy < 0 || checkpoint_cache_pour(from, copy, &unused, &(uint64_t){0}) < 0)
            return dt_fail_errno(err, "cannot move %s aside", path);
    }
    return path_remove(path, err);
}

/* A script may take an empty checkpoint-N for its newest checkpoint. */
void restore_remove_empty_folders(const struct scope *scope, const char *path)
{
    AUTO(pool_free) struct pool pool = {0};
    for (; strpbrk(path, "0123456789"); path = path_parent(&pool, path))
        if (!strings_contain(&scope->named, path) && !file_list_find(&scope->code, path))
            rmdir(scope_locate(scope, &pool, path));
}

/* Where it goes. `*folder` is the one that is emptied first, as it is called in a message. */
static const char *torn_path(struct restoring *restoring, const char *path, const char **folder)
{
    struct checkpoints *checkpoints = restoring->checkpoints;
    struct pool *pool = &restoring->pool;
    if (checkpoints->spec->standalone) {
        const char *root = checkpoints->roots[0].real;
        *folder =
            pool_printf(pool, "%s%s", root,
                        path_below(root, checkpoints->cache) ? "/" OWN_NAME "/torn" : TORN_SUFFIX);
        return path_join(pool, *folder, path);
    }
    const char *name = path_beside(pool, checkpoints->layout.named, path, TORN_SUFFIX);
    size_t length = (size_t)(strstr(name, TORN_SUFFIX "/") - name) + strlen(TORN_SUFFIX);
    *folder = pool_copy(pool, name, length);
    return scope_locate(&restoring->scope, pool, name);
}

static int clear_away(struct restoring *restoring, const Dt__File *file, struct dt_err *err)
{
    struct pool *pool = &restoring->pool;
    /* Only what a version has, or what SQLite makes again, is deleted. The rest is moved aside. */
    if (is_held_elsewhere(restoring, file) || text_ends_with(file->path, "-shm"))
        return path_remove(file->origin, err);
    const char *folder, *aside = torn_path(restoring, file->path, &folder);
    /* Only the latest such files are kept, or they would fill the disk. */
    if (!strings_contain(&restoring->torn_folders, folder)) {
        strings_add(pool, &restoring->torn_folders, folder);
        if (path_remove(*folder == '/' ? folder : scope_locate(&restoring->scope, pool, folder),
                        err) < 0)
            return -1;
    }
    restoring->torn++;
    if (folder_make(path_parent(pool, aside), 0777, err) < 0)
        return -1;
    return restore_move(file->origin, aside, err);
}

/* In one folder, or as step-10/model and the `latest` that points to it. */
static bool are_neighbours(struct pool *pool, const char *one, const char *other)
{
    one = path_parent(pool, one);
    other = path_parent(pool, other);
    return text_equal(one, other) || text_equal(path_parent(pool, one), other) ||
           text_equal(one, path_parent(pool, other));
}

static bool is_like_a_save(struct restoring *restoring, const Dt__File *file)
{
    struct pool *pool = &restoring->pool;
    for (size_t i = 0; i < restoring->versions.count; i++) {
        const Dt__Manifest *version = restoring->versions.items[i];
        for (size_t k = 0; k < version->n_habits; k++) {
            const Dt__Habit *habit = version->habits[k];
            bool is_of_saves =
                habit->group || habit->is_draft ||
                (*version->resume && file_path_is_within(version->resume, habit->path));
            if (is_of_saves && path_shape(habit->path) == path_shape(file->path))
                return true;
        }
    }
    const Dt__File *doubted = file_list_find(&restoring->here, restoring->doubted);
    return doubted && are_neighbours(pool, doubted->path, file->path) &&
           file->modified_ns > doubted->modified_ns - SAME_SAVE_NS &&
           file->modified_ns < doubted->modified_ns + SAME_SAVE_NS;
}

/* People and other jobs write too: between attempts, and in folders that are not the job's alone.
 */
static bool is_not_the_attempts(struct restoring *restoring, const Dt__File *file,
                                const Dt__File *wanted)
{
    const struct scope *scope = &restoring->scope;
    const Dt__JobSpec *spec = restoring->checkpoints->spec;
    const struct record *record = &restoring->record;
    struct stat info;
    if (scope_is_named(scope, file->path) || (wanted && (wanted->use || !record->attempt)))
        return false;
    bool has_changed_since = record->left_at && lstat(file->origin, &info) == 0 &&
                             stat_changed_ns(&info) > record->left_at;
    if (has_changed_since)
        return true;
    bool is_linked = !text_equal(file->origin, scope_locate(scope, &restoring->pool, file->path));
    bool is_shared = spec->standalone || (is_linked && !job_spec_owns_machine(spec));
    return is_shared && !is_as_restored(restoring, file) && !is_like_a_save(restoring, file);
}

static int clear_files(struct restoring *restoring, struct dt_err *err)
{
    struct pool *pool = &restoring->pool;
    for (size_t i = 0; i < restoring->here.count; i++) {
        Dt__File *file = restoring->here.files[i];
        const Dt__File *wanted = file_list_find(&restoring->wanted, file->path);
        if (file->kind == DT__FILE_KIND__FILE_FOLDER)
            continue;
        bool is_journal = head_of(restoring, file->path) != file->path;
        bool is_database = use_of(restoring, file) == DT__FILE_USE__USE_LIVE;
        if (!is_journal && !is_database && (file->inherited = is_same(restoring, file, wanted)))
            continue;
        if (goes_further(restoring, file)) {
            file->use = is_journal ? DT__FILE_USE__USE_LIVE : use_of(restoring, file);
            file_list_add(pool, &restoring->kept, file);
            continue;
        }
        bool has_no_other_copy = !wanted && file_list_find(&restoring->scope.code, file->path);
        if (has_no_other_copy || is_not_the_attempts(restoring, file, wanted)) {
            if (wanted)
                file_list_add(pool, &restoring->kept, file);
            continue;
        }
        /* A database that is as in the version is still put back, together with its journals. */
        bool comes_back_alike = is_same(restoring, file, wanted);
        if ((comes_back_alike ? path_remove(file->origin, err) : clear_away(restoring, file, err)) <
            0)
            return -1;
    }
    for (size_t i = restoring->here.count; i-- > 0;) {
        const Dt__File *file = restoring->here.files[i];
        if (file->kind == DT__FILE_KIND__FILE_FOLDER && !*file->target)
            restore_remove_empty_folders(&restoring->scope, file->path);
        else if (scope_is_outside(file->path) && !file_exists(file->origin))
            restore_remove_empty_folders(&restoring->scope, path_parent(pool, file->path));
    }
    return 0;
}

/* Makes the link that it is reached through, unless the name is taken. Gives the place behind. */
static const char *make_way(const Dt__File *file, const char *path, struct pool *pool,
                            struct dt_err *err)
{
    struct stat info;
    if (file->kind == DT__FILE_KIND__FILE_LINK || !*file->target)
        return path;
    if (lstat(path, &info) == 0 && !S_ISLNK(info.st_mode))
        return path;
    const char *parent = path_parent(pool, path);
    if (folder_make(parent, 0777, err) < 0)
        return NULL;
    if (symlink(file->target, path) < 0 && errno != EEXIST) {
        dt_err_set_errno(err, "cannot restore the link %s", file->path);
        return NULL;
    }
    return *file->target == '/' ? file->target : path_join(pool, parent, file->target);
}

/* A link that setup or the code has made may lead to a folder that only the script makes. */
static int mend_dangling_links(const struct scope *scope, const char *path, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    char target[FILE_PATH_LIMIT + 1] = "";
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        const char *link =
            scope_locate(scope, &pool, pool_copy(&pool, path, (size_t)(slash - path)));
        ssize_t length = access(link, F_OK) == 0 ? -1 : readlink(link, target, FILE_PATH_LIMIT);
        if (length < 0)
            continue;
        target[length] = '\0';
        if (folder_make(path_join(&pool, *target == '/' ? "" : path_parent(&pool, link), target),
                        0777, err) < 0)
            return -1;
    }
    return 0;
}

/* Code that has been edited takes the place of what an earlier job made of it, unless that is a
 * save. */
static bool yields_to_code(const struct restoring *restoring, const Dt__File *file,
                           const char *path)
{
    const Dt__Manifest *manifest = restoring->manifest;
    struct stat info;
    bool is_work = file->use || file->is_repeated ||
                   (*manifest->resume && file_path_is_within(manifest->resume, file->path));
    bool is_of_earlier_job = !text_equal(manifest->job_id, restoring->checkpoints->spec->id);
    return !is_work && is_of_earlier_job && lstat(path, &info) == 0 &&
           scope_is_code(&restoring->scope, file->path, &info) &&
           stat_modified_ns(&info) > file->modified_ns;
}

/* Gives the file this disk's stamp, or none if what is here is not the version's. */
static int fill_in(struct restoring *restoring, Dt__File *file, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct checkpoints *checkpoints = restoring->checkpoints;
    const char *path = scope_locate(&restoring->scope, &pool, file->path);
    const Dt__File *here = file_list_find(&restoring->here, file->path);
    file->stamp = 0;
    if (file_list_find(&restoring->kept, head_of(restoring, file->path)) ||
        (file->kind == DT__FILE_KIND__FILE_REGULAR && yields_to_code(restoring, file, path)))
        return 0;
    if (!here || !here->inherited) {
        if (mend_dangling_links(&restoring->scope, file->path, err) < 0)
            return -1;
        const char *place = make_way(file, path, &pool, err);
        if (!place || checkpoint_cache_extract(checkpoints->cache, file, place,
                                               checkpoints_local_meter(checkpoints), err) < 0)
            return -1;
    }
    struct stat info;
    if ((file->kind == DT__FILE_KIND__FILE_LINK ? lstat(path, &info) : stat(path, &info)) < 0)
        return dt_fail_errno(err, "cannot restore %s", file->path);
    file_describe(file, &info);
    return 0;
}

/* The next watcher learns from this how the files that stayed are used. */
static Dt__Manifest describe_placed(struct restoring *restoring)
{
    Dt__Manifest placed = DT__MANIFEST__INIT;
    struct file_list files = {0};
    for (size_t i = 0; i < restoring->wanted.count; i++)
        file_list_add(&restoring->pool, &files, restoring->wanted.files[i]);
    for (size_t i = 0; i < restoring->kept.count; i++) {
        Dt__File *file = restoring->kept.files[i];
        Dt__File *wanted = file_list_find(&restoring->wanted, file->path);
        file->stamp = 0;
        file->origin = "";
        if (wanted)
            wanted->use = file->use;
        else
            file_list_add(&restoring->pool, &files, file);
    }
    file_list_sort(&files);
    placed.files = files.files;
    placed.n_files = files.count;
    placed.version = restoring->manifest ? restoring->manifest->version : NULL;
    placed.number = restoring->manifest ? restoring->manifest->number : 0;
    return placed;
}

static int look_around(struct restoring *restoring, struct dt_err *err)
{
    struct checkpoints *checkpoints = restoring->checkpoints;
    struct pool *pool = &restoring->pool;
    restoring->scope = checkpoints_scope(checkpoints, pool);
    restoring->wanted = places_share(pool, restoring->manifest, (uint32_t)checkpoints->position);
    if (checkpoint_cache_manifests(pool, checkpoints->cache, &restoring->versions, err) < 0 ||
        tree_list(&restoring->scope, pool, &restoring->here, err) < 0)
        return -1;
    for (size_t i = 0; i < restoring->versions.count; i++)
        if (!text_equal(restoring->versions.items[i]->folder, checkpoints->layout.folder))
            restoring->versions.items[i] =
                manifest_in_layout(pool, restoring->versions.items[i], &checkpoints->layout);
    gather_seen(restoring);
    return 0;
}

/* A script may expect its folder to be there. */
static int make_named_folders(struct restoring *restoring, struct dt_err *err)
{
    const struct scope *scope = &restoring->scope;
    struct pool *pool = &restoring->pool;
    for (size_t i = 0; i < scope->named.count; i++)
        if (mend_dangling_links(scope, path_join(pool, scope->named.items[i], "."), err) < 0 ||
            folder_make(scope_locate(scope, pool, scope->named.items[i]), 0777, err) < 0)
            return -1;
    return 0;
}

int restore_files(struct checkpoints *checkpoints, const Dt__Manifest *manifest, uint32_t attempt,
                  struct dt_err *err)
{
    AUTO(restoring_free) struct restoring restoring = {checkpoints, manifest, .torn = 0};
    /* If this is cut short, what it leaves is no state of the job's. */
    if (look_around(&restoring, err) < 0 ||
        cache_record_begin(checkpoints, DT__FOUND__FOUND_TORN, 0, err) < 0)
        return -1;
    int result = clear_files(&restoring, err);
    if (restoring.torn)
        spool_note(checkpoints->spool, "moved %zu file%s of no committed checkpoint to %s",
                   restoring.torn, text_plural(restoring.torn),
                   strings_join(&restoring.pool, &restoring.torn_folders, " and "));
    for (size_t i = 0; i < restoring.wanted.count && result == 0; i++)
        result = fill_in(&restoring, restoring.wanted.files[i], err);
    if (result < 0 || make_named_folders(&restoring, err) < 0)
        return -1;
    Dt__Manifest placed = describe_placed(&restoring);
    monitor_lock(&checkpoints->lock);
    checkpoints_set_base(checkpoints, manifest, &placed);
    monitor_unlock(&checkpoints->lock);
    return cache_record_begin(checkpoints, DT__FOUND__FOUND_IN_USE, attempt, err);
}

void restore_nothing(struct checkpoints *checkpoints, const char *save, uint32_t attempt)
{
    struct dt_err err; /* what fails here is why there is no version, and has been told */
    bool is_sound = text_equal(save, ".") || file_path_is_safe(save);
    spool_note(checkpoints->spool, "the files are left as they are, as they could not be copied");
    monitor_lock(&checkpoints->lock);
    checkpoints_set_base(checkpoints, NULL, NULL);
    checkpoints->resume = pool_string(&checkpoints->base_pool, is_sound ? save : "");
    monitor_unlock(&checkpoints->lock);
    cache_record_begin(checkpoints, DT__FOUND__FOUND_IN_USE, attempt, &err);
}
