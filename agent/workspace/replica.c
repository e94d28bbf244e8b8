#define _GNU_SOURCE
#include "agent/workspace/replica.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "agent/workspace/code.h"
#include "agent/workspace/scope.h"
#include "agent/workspace/staged.h"
#include "common/io.h"
#include "common/text.h"

/* Of the files that are no code. A trial may well rewrite what setup has made, but not its data. */
#define LARGEST_COPIED_DATA MIB
#define LARGEST_COPIED (64 * MIB)
#define MOST_COPIED (256 * MIB) /* in all, beyond the small files */
#define FILES "files"
#define CODE_LIST "code"

enum {
    MOST_IN_OWN_FOLDER = 1000
};

struct replica {
    struct pool pool;
    struct scope scope;
    const char *from, *to;
    struct file_list made;
    size_t copied;
};

static void replica_free(struct replica *replica)
{
    pool_free(&replica->pool);
}

static int copy_file(const char *from, const char *to, const struct stat *info)
{
    AUTO(io_close) int in = open(from, O_RDONLY | O_CLOEXEC);
    AUTO(io_close)
    int out = open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, info->st_mode & 0777);
    ssize_t sent = in < 0 || out < 0 ? -1 : 1;
    while (sent > 0)
        sent = sendfile(out, in, NULL, 64 * MIB);
    return sent < 0 ? -1 : futimens(out, (struct timespec[]){info->st_atim, info->st_mtim});
}

static int copy_link(const char *from, const char *to)
{
    char target[FILE_PATH_LIMIT + 1] = "";
    return readlink(from, target, FILE_PATH_LIMIT) < 0 ? -1 : symlink(target, to);
}

/* Stops counting past the limit. */
static size_t count_below(const char *folder, size_t limit)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings names = {0};
    folder_list(&pool, AT_FDCWD, folder, &names, &(struct dt_err){0});
    size_t count = names.count;
    for (size_t i = 0; i < names.count && count <= limit; i++) {
        const char *path = path_join(&pool, folder, names.items[i]);
        struct stat info;
        if (lstat(path, &info) == 0 && S_ISDIR(info.st_mode))
            count += count_below(path, limit - count);
    }
    return count;
}

/* And not a result of an earlier job, which a trial might take for its own save. */
static bool is_input(const struct replica *replica, const struct stat *info)
{
    const Dt__StoredWorkspace *record = replica->scope.record;
    int64_t changed = stat_changed_ns(info);
    for (size_t i = 0; i + 1 < record->n_setup_spans; i += 2)
        if (changed >= record->setup_spans[i] && changed < record->setup_spans[i + 1])
            return true;
    bool is_the_users = !record->has_had_job && changed < record->job_began;
    return is_the_users || staged_files_contain(replica->scope.staged, info);
}

static bool has_input_below(struct replica *replica, const char *folder)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings names = {0};
    folder_list(&pool, AT_FDCWD, folder, &names, &(struct dt_err){0});
    for (size_t i = 0; i < names.count; i++) {
        const char *path = path_join(&pool, folder, names.items[i]);
        struct stat info;
        if (lstat(path, &info) == 0 &&
            (S_ISDIR(info.st_mode) ? has_input_below(replica, path) : is_input(replica, &info)))
            return true;
    }
    return false;
}

static bool is_worth_copying(struct replica *replica, const struct stat *info)
{
    size_t size = (size_t)info->st_size;
    if (size <= LARGEST_COPIED_DATA)
        return true;
    if (size > LARGEST_COPIED || replica->copied + size > MOST_COPIED ||
        staged_files_contain(replica->scope.staged, info))
        return false;
    replica->copied += size;
    return true;
}

static int add_folder(struct replica *replica, const char *folder, struct dt_err *err);

static int add_entry(struct replica *replica, const char *path, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *from = path_join(&pool, replica->from, path),
               *to = path_join(&pool, replica->to, path);
    struct stat info;
    if (lstat(from, &info) < 0 || text_equal(path, ".dtrain"))
        return 0;
    bool is_code = file_list_find(&replica->scope.code, path), is_folder = S_ISDIR(info.st_mode);
    bool is_environment_or_cache = is_folder && !is_code && !scope_enters_folder(path, from);
    bool is_shared =
        is_environment_or_cache ||
        (is_folder && !is_code && count_below(from, MOST_IN_OWN_FOLDER) > MOST_IN_OWN_FOLDER);
    if (!is_code && !is_environment_or_cache && !is_input(replica, &info) &&
        !(is_folder && has_input_below(replica, from)))
        return 0;
    int result = 0;
    if (is_shared || (S_ISREG(info.st_mode) && !is_code && !is_worth_copying(replica, &info)))
        result = symlink(from, to);
    else if (is_folder)
        result = mkdir(to, info.st_mode | 0700);
    else if (S_ISLNK(info.st_mode))
        result = copy_link(from, to);
    else if (S_ISREG(info.st_mode))
        result = copy_file(from, to, &info);
    else
        return 0;
    if (result < 0 || lstat(to, &info) < 0)
        return dt_fail_errno(err, "cannot give it %s", path);
    Dt__File *file = NEW_MESSAGE(&replica->pool, file);
    file->path = pool_string(&replica->pool, path);
    file_describe(file, &info);
    file_list_add(&replica->pool, &replica->made, file);
    return is_folder && !is_shared ? add_folder(replica, path, err) : 0;
}

static int add_folder(struct replica *replica, const char *folder, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings names;
    if (folder_list(&pool, AT_FDCWD, path_join(&pool, replica->from, folder), &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++)
        if (add_entry(replica, *folder ? path_join(&pool, folder, names.items[i]) : names.items[i],
                      err) < 0)
            return -1;
    return 0;
}

int replica_make(struct workspace *original, const char *folder, struct dt_err *err)
{
    AUTO(replica_free) struct replica replica = {.from = original->path};
    struct pool *pool = &replica.pool;
    const char *draft = pool_printf(pool, "%s.draft", folder);
    replica.scope = scope_of_workspace(pool, original, false);
    replica.to = path_join(pool, draft, FILES);
    if (path_remove(draft, err) < 0 || folder_make(replica.to, 0777, err) < 0 ||
        add_folder(&replica, "", err) < 0)
        return -1;
    file_list_sort(&replica.made);
    Dt__StoredCode stored = DT__STORED_CODE__INIT;
    stored.files = replica.made.files;
    stored.n_files = replica.made.count;
    if (message_save(path_join(pool, draft, CODE_LIST), &stored, SURVIVES_CRASH, err) < 0)
        return -1;
    return rename(draft, folder) < 0 ? dt_fail_errno(err, "cannot make %s", folder) : 0;
}

int replica_take(const char *folder, const char *workspace, const char *state_folder,
                 struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (path_remove(workspace, err) < 0)
        return -1;
    bool is_moved =
        rename(path_join(&pool, folder, FILES), workspace) == 0 &&
        rename(path_join(&pool, folder, CODE_LIST), path_join(&pool, state_folder, CODE_LIST)) == 0;
    int result = is_moved ? 0 : dt_fail_errno(err, "cannot make %s", workspace);
    path_remove(folder, &(struct dt_err){0});
    return result;
}

void replica_remove_copies(const struct workspace *replica, const struct file_list *kept)
{
    AUTO(pool_free) struct pool pool = {0};
    struct file_list copies = code_last_pushed(replica, &pool);
    for (size_t i = 0; i < copies.count; i++) {
        const Dt__File *file = copies.files[i];
        const char *path = path_join(&pool, replica->path, file->path);
        struct stat info;
        if (file->kind == DT__FILE_KIND__FILE_REGULAR && !file_list_find(kept, file->path) &&
            lstat(path, &info) == 0 && file_matches(file, &info))
            unlink(path);
    }
}
