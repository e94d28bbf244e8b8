#define _GNU_SOURCE
#include "agent/workspace/earlier.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "agent/workspace/tree.h"
#include "common/io.h"
#include "common/units.h"
#include "lib/checkpoint/cache.h"
#include "lib/job/job_state.h"

#define EARLIER_FOLDER "earlier"

static char *copies_folder(struct pool *pool, const char *state_folder)
{
    return path_join(pool, state_folder, EARLIER_FOLDER);
}

/* It gets its name, and the original's time, only when it is whole. */
static int copy_file(const Dt__File *file, const char *copy, const char *draft, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(io_close) int from = tree_open(file->origin);
    if (from < 0)
        return errno == ENOENT ? 0 : dt_fail_errno(err, "cannot read %s", file->path);
    if (folder_make(path_parent(&pool, copy), 0700, err) < 0)
        return -1;
    AUTO(io_close) int to = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    struct stat info;
    ssize_t sent = to < 0 || fstat(from, &info) < 0 ? -1 : 1;
    while (sent > 0)
        sent = sendfile(to, from, NULL, GIB);
    if (sent < 0 || fchmod(to, file->mode | 0600) < 0 ||
        futimens(to, (struct timespec[]){info.st_atim, info.st_mtim}) < 0 ||
        rename(draft, copy) < 0)
        return dt_fail_errno(err, "cannot copy %s", file->path);
    return 0;
}

/* Named before-JOB/PATH, with `inherited` set on those whose original is as it was. */
static int list_copies(const struct scope *scope, struct pool *pool, struct file_list *copies,
                       struct dt_err *err)
{
    const char *folder = copies_folder(pool, scope->state_folder);
    AUTO(io_close) int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct file_list all = {0};
    if (fd < 0)
        return errno == ENOENT ? 0 : dt_fail_errno(err, "cannot open %s", folder);
    if (file_list_walk(pool, &(struct walk){.root_fd = fd}, "", &all, err) < 0)
        return -1;
    for (size_t i = 0; i < all.count; i++) {
        Dt__File *copy = all.files[i];
        const char *slash = strchr(copy->path, '/');
        struct stat info;
        if (!slash || copy->kind != DT__FILE_KIND__FILE_REGULAR)
            continue;
        copy->origin = path_join(pool, folder, copy->path);
        copy->inherited =
            stat(scope_locate(scope, pool, slash + 1), &info) == 0 && file_matches(copy, &info);
        file_list_add(pool, copies, copy);
    }
    return 0;
}

int earlier_files_release(struct workspace *workspace, const Dt__JobSpec *spec, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct scope scope = scope_of_workspace(&pool, workspace, job_spec_owns_machine(spec));
    struct file_list copies = {0};
    const char *own = pool_printf(&pool, "before-%s", spec->id);
    if (list_copies(&scope, &pool, &copies, err) < 0)
        return -1;
    for (size_t i = 0; i < copies.count; i++)
        if (copies.files[i]->inherited && path_below(own, copies.files[i]->path) &&
            path_remove(copies.files[i]->origin, err) < 0)
            return -1;
    return 0;
}

static int find_unfetched(struct scope scope, struct strings spared, struct pool *pool,
                          struct file_list *unfetched, struct dt_err *err)
{
    struct file_list all;
    scope.since = scope.record->results_since;
    if (tree_list(&scope, pool, &all, err) < 0)
        return -1;
    scope.named = spared;
    for (size_t i = 0; i < all.count; i++) {
        Dt__File *file = all.files[i];
        if (file->kind == DT__FILE_KIND__FILE_REGULAR && !scope_is_named(&scope, file->path) &&
            file->modified_ns < scope.record->job_began)
            file_list_add(pool, unfetched, file);
    }
    return 0;
}

int earlier_files_protect(struct workspace *workspace, const Dt__JobSpec *spec,
                          struct strings spared, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct scope scope = scope_of_workspace(&pool, workspace, job_spec_owns_machine(spec));
    struct file_list files = {0};
    if (!scope.record->has_had_job)
        return 0;
    if (find_unfetched(scope, spared, &pool, &files, err) < 0)
        return -1;
    const char *folder = copies_folder(&pool, scope.state_folder);
    uint64_t bytes = file_list_bytes(&files);
    int result = files.count ? checkpoint_cache_check_room(folder, bytes, 0, err) : 0;
    for (size_t i = 0; i < files.count && result == 0; i++)
        result =
            copy_file(files.files[i],
                      pool_printf(&pool, "%s/before-%s/%s", folder, spec->id, files.files[i]->path),
                      path_join(&pool, folder, "draft"), err);
    if (result == 0)
        return 0;
    dt_err_hint(err, "`dtrain fetch` first");
    return dt_wrap(err, "cannot protect %s that earlier jobs wrote and nobody has fetched",
                   format_size(bytes).text);
}

int earlier_files_shelter(struct workspace *workspace, const char *job_id, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct scope scope = scope_of_workspace(&pool, workspace, true);
    struct file_list files;
    scope.since = MAX(scope.record->results_since, scope.record->held_until);
    scope.is_for_results = true;
    if (tree_list(&scope, &pool, &files, err) < 0)
        return -1;
    const char *folder = copies_folder(&pool, scope.state_folder);
    const char *name = job_id ? pool_printf(&pool, "before-stop-%s", job_id) : "before-stop";
    for (size_t i = 0; i < files.count; i++) {
        const Dt__File *file = files.files[i];
        const char *copy = pool_printf(&pool, "%s/%s/%s", folder, name, file->path);
        struct stat info;
        bool is_at_risk = file->kind == DT__FILE_KIND__FILE_REGULAR &&
                          scope_is_outside(file->path) &&
                          !(stat(copy, &info) == 0 && file_matches(file, &info));
        const char *draft = pool_printf(&pool, "%s/draft-%d", folder, (int)getpid());
        if (is_at_risk && copy_file(file, copy, draft, err) < 0) {
            unlink(draft); /* it may have filled the disk */
            return -1;
        }
    }
    return 0;
}

int earlier_files_list(const struct scope *scope, struct pool *pool, struct file_list *list,
                       struct dt_err *err)
{
    struct file_list copies = {0};
    if (list_copies(scope, pool, &copies, err) < 0)
        return -1;
    for (size_t i = 0; i < copies.count; i++)
        if (!copies.files[i]->inherited)
            file_list_add(pool, list, copies.files[i]);
    return 0;
}

int earlier_files_forget(struct workspace *workspace, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    return path_remove(copies_folder(&pool, path_parent(&pool, workspace->record_path)), err);
}
