#include "agent/workspace/results.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "agent/workspace/earlier.h"
#include "agent/workspace/tree.h"
#include "common/env.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "lib/files/file_receive.h"
#include "lib/job/job_state.h"

#define RAY_RESULTS "ray_results"

enum {
    LEFT_OUT_LIMIT = 100
};

struct chooser {
    struct pool *pool;
    int root_fd;
    const struct results_query *query;
    const struct scope *scope;
    struct file_list *list;
    Dt__ResultsSummary *summary;
};

static void leave_out(void *context, const char *path, const char *why)
{
    const struct chooser *chooser = context;
    Dt__ResultsSummary *summary = chooser->summary;
    if (chooser->query->others == ALL_JOBS && summary->n_left_out < LEFT_OUT_LIMIT)
        POOL_APPEND(chooser->pool, summary->left_out, summary->n_left_out,
                    pool_printf(chooser->pool, "%s (%s)", path, why));
}

static void note_whether_held(const struct chooser *chooser, const struct stat *info)
{
    if (stat_changed_ns(info) >= chooser->scope->record->held_until)
        chooser->summary->all_held = false;
}

static int take_written(void *context, const struct tree_entry *entry, struct dt_err *err)
{
    const struct chooser *chooser = context;
    const Dt__StoredWorkspace *record = chooser->scope->record;
    int64_t modified = stat_modified_ns(entry->info);
    bool is_fetched_log = text_ends_with(entry->path, ".log.1") && modified < record->results_since;
    bool is_unwanted = chooser->query->others == EARLIER_JOBS && modified >= record->job_began;
    if (S_ISDIR(entry->info->st_mode) || is_fetched_log || is_unwanted)
        return 0;
    if (chooser->list->count == FILE_COUNT_LIMIT)
        return dt_fail(err, DT_ELIMIT, NULL, "there are more than %d files", FILE_COUNT_LIMIT);
    Dt__File *file = tree_describe(chooser->pool, entry);
    if (file->kind != DT__FILE_KIND__FILE_LINK)
        file->target = "";
    if (text_equal(file->origin,
                   path_join(chooser->pool, chooser->scope->roots[0].real, file->path)))
        file->origin = "";
    note_whether_held(chooser, entry->info);
    file_list_add(chooser->pool, chooser->list, file);
    return 0;
}

static int list_written(struct chooser *chooser, struct dt_err *err)
{
    const Dt__StoredWorkspace *record = chooser->scope->record;
    struct tree_visitor visitor = {chooser, take_written, .pass_over = leave_out,
                                   .takes_torn = !chooser->query->has_succeeded};
    for (size_t i = 0; i < record->n_bulk; i++)
        if (record->bulk[i]->until >= record->results_since)
            leave_out(chooser, record->bulk[i]->path,
                      pool_printf(chooser->pool, "%s, made before the first step",
                                  format_size(record->bulk[i]->bytes).text));
    if (tree_walk(chooser->scope, &visitor, err) < 0)
        return -1;
    return earlier_files_list(chooser->scope, chooser->pool, chooser->list, err);
}

static int choose(void *context, const char *path, const struct stat *info, struct dt_err *err)
{
    (void)err;
    if (text_after(path_base(path), PARTIAL_FILE_PREFIX))
        return WALK_SKIP;
    note_whether_held(context, info);
    return WALK_TAKE;
}

/* What lies outside the workspace is listed under its own last name. */
static int list_outside(struct chooser *chooser, const char *path, struct file_list *list,
                        struct dt_err *err)
{
    const char *real = path_real(chooser->pool, path);
    const char *parent = real ? path_parent(chooser->pool, real) : "";
    AUTO(io_close) int parent_fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (!real || parent_fd < 0)
        return dt_fail_errno(err, "cannot open %s", path);
    size_t first = list->count;
    struct walk walk = {parent_fd, choose, chooser};
    if (file_list_walk(chooser->pool, &walk, path_base(real), list, err) < 0)
        return -1;
    for (size_t i = first; i < list->count; i++)
        list->files[i]->origin = path_join(chooser->pool, parent, list->files[i]->path);
    return 0;
}

static int list_path(struct chooser *chooser, const char *workspace, const char *path,
                     struct file_list *list, struct dt_err *err)
{
    const char *below = text_equal(path, workspace) ? "" : path_below(workspace, path);
    const char *relative = below ? path_tidy(chooser->pool, below) : NULL;
    if (!relative || (*relative && !file_path_is_safe(relative)))
        return list_outside(chooser, path, list, err);
    struct walk walk = {chooser->root_fd, choose, chooser};
    return file_list_walk(chooser->pool, &walk, relative, list, err);
}

static int list_named(struct chooser *chooser, const char *workspace, const char *name,
                      struct file_list *list, struct dt_err *err)
{
    const char *path = name[0] == '/' ? name : path_join(chooser->pool, workspace, name);
    if (access(path, F_OK) == 0)
        return list_path(chooser, workspace, path, list, err);
    /* Wildcards work in the last name only: glob() would need the node's own libc. */
    const char *folder = path_parent(chooser->pool, path);
    struct strings siblings;
    struct stat info;
    siblings.count = 0;
    if (stat(folder, &info) == 0 && S_ISDIR(info.st_mode) &&
        folder_list(chooser->pool, AT_FDCWD, folder, &siblings, err) < 0)
        return -1;
    bool found = false;
    for (size_t i = 0; i < siblings.count; i++) {
        if (fnmatch(path_base(path), siblings.items[i], FNM_PERIOD) != 0)
            continue;
        found = true;
        const char *match = path_join(chooser->pool, folder, siblings.items[i]);
        if (list_path(chooser, workspace, match, list, err) < 0)
            return -1;
    }
    if (!found)
        POOL_APPEND(chooser->pool, chooser->summary->missing, chooser->summary->n_missing,
                    (char *)name);
    return 0;
}

struct results_query results_query_for(const Dt__JobSpec *spec, bool has_succeeded)
{
    bool names_any = spec && !spec->sweep; /* a sweep's are its trials' */
    struct strings named = {names_any ? spec->results : NULL, names_any ? spec->n_results : 0};
    return (struct results_query){named, named.count ? EARLIER_JOBS : ALL_JOBS, has_succeeded,
                                  spec && spec->framework == DT__FRAMEWORK__FRAMEWORK_RAY,
                                  spec && job_spec_owns_machine(spec)};
}

int results_list(struct workspace *workspace, const struct results_query *query, struct pool *pool,
                 struct file_list *list, Dt__ResultsSummary *summary, struct dt_err *err)
{
    AUTO(io_close) int root_fd = workspace_open(workspace, err);
    if (root_fd < 0)
        return -1;
    summary->listed_at = workspace_now(workspace);
    summary->all_held = true;
    struct scope scope = scope_of_workspace(pool, workspace, query->is_rented);
    scope.since = scope.record->results_since;
    scope.is_for_results = true;
    const char *of_ray = path_real(pool, path_join(pool, env_own_or("HOME", "/"), RAY_RESULTS));
    if (query->takes_ray_results && of_ray)
        POOL_APPEND(pool, scope.roots, scope.root_count,
                    ((struct scope_root){RAY_RESULTS, of_ray}));
    struct chooser chooser = {pool, root_fd, query, &scope, list, summary};
    if (query->others != NO_OTHERS && list_written(&chooser, err) < 0)
        return -1;
    for (size_t i = 0; i < query->paths.count; i++)
        if (list_named(&chooser, workspace->path, query->paths.items[i], list, err) < 0)
            return -1;
    file_list_sort(list);
    return 0;
}
