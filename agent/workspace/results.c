#include "agent/workspace/results.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "agent/workspace/code.h"
#include "agent/workspace/staged.h"
#include "common/env.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "proto/checkpoint_names.h"
#include "proto/file_receive.h"

enum {
    LEFT_OUT_LIMIT = 100
};

struct chooser {
    struct pool *pool;
    int root_fd;
    const struct results_query *query;
    const Dt__StoredWorkspace *record;
    struct file_list code;
    const Dt__StoredStamps *staged;
    Dt__ResultsSummary *summary;
    bool taking_named;
};

static bool is_job_time(const Dt__StoredWorkspace *record, int64_t time)
{
    for (size_t i = 0; i + 1 < record->n_setup_spans; i += 2)
        if (time >= record->setup_spans[i] && time < record->setup_spans[i + 1])
            return false;
    return time >= record->results_since;
}

/* Either time will do: a job may backdate a file, and a later setup may change its mode. */
static bool written_by_a_job(const Dt__StoredWorkspace *record, const struct stat *info)
{
    int64_t changed = stat_changed_ns(info), modified = stat_modified_ns(info);
    return is_job_time(record, changed) || (modified <= changed && is_job_time(record, modified));
}

/* Only folders that frameworks number by step. Numbered files may be one shard for each rank. */
static bool is_older_checkpoint(const struct chooser *chooser, const char *path,
                                const struct stat *info)
{
    const char *name = path_base(path);
    const char *prefix = text_after(name, "checkpoint-") ? "checkpoint-" : "global_step";
    int64_t step, other;
    if (!text_after(name, prefix) || !parse_count(text_after(name, prefix), &step))
        return false;
    AUTO(pool_free) struct pool pool = {0};
    struct strings siblings;
    struct dt_err ignored;
    const char *parent = path_parent(&pool, path);
    folder_list(&pool, chooser->root_fd, parent, &siblings, &ignored);
    size_t newer = 0;
    for (size_t i = 0; i < siblings.count; i++) {
        const char *number = text_after(siblings.items[i], prefix);
        struct stat later; /* a higher number may be left from an earlier, longer run */
        newer += number && parse_count(number, &other) && other > step &&
                 fstatat(chooser->root_fd, path_join(&pool, parent, siblings.items[i]), &later,
                         0) == 0 &&
                 stat_modified_ns(&later) >= stat_modified_ns(info);
    }
    return newer >= (chooser->query->newest_checkpoint_is_whole ? 1 : 2);
}

static void leave_out(const struct chooser *chooser, const char *path, const char *why)
{
    Dt__ResultsSummary *summary = chooser->summary;
    if (summary->n_left_out < LEFT_OUT_LIMIT)
        POOL_APPEND(chooser->pool, summary->left_out, summary->n_left_out,
                    pool_printf(chooser->pool, "%s/ (%s)", path, why));
}

static int choose_folder(const struct chooser *chooser, const char *path, const struct stat *info)
{
    static const char *const caches[] = {".cache", "__pycache__", ".git", "node_modules",
                                         ".nv",    ".triton",     NULL};
    AUTO(pool_free) struct pool pool = {0};
    if (text_is_among(path_base(path), caches) || text_ends_with(path, ".dtrain") ||
        faccessat(chooser->root_fd, path_join(&pool, path, "pyvenv.cfg"), F_OK, 0) == 0)
        return WALK_SKIP;
    const char *why = text_is_among(path, (const char *[]){"data", "datasets", NULL}) ? "data"
                      : is_older_checkpoint(chooser, path, info) ? "an older checkpoint"
                                                                 : NULL;
    if (!why && text_ends_with(path, TORN_SUFFIX))
        why = "of no committed checkpoint";
    if (!why && faccessat(chooser->root_fd, path, R_OK | X_OK, 0) < 0)
        why = "not readable";
    if (why && chooser->query->others == ALL_JOBS && written_by_a_job(chooser->record, info))
        leave_out(chooser, path, why);
    return why ? WALK_SKIP : WALK_ENTER;
}

static int choose_by_default(const struct chooser *chooser, const char *path,
                             const struct stat *info)
{
    if (S_ISDIR(info->st_mode))
        return choose_folder(chooser, path, info);
    if (staged_files_contain(chooser->staged, info))
        return WALK_SKIP;
    const Dt__File *code = file_list_find(&chooser->code, path);
    const Dt__StoredWorkspace *record = chooser->record;
    int64_t modified = stat_modified_ns(info);
    bool fetched_log = text_ends_with(path, ".log.1") && modified < record->results_since;
    bool unwanted = chooser->query->others == EARLIER_JOBS && modified >= record->job_began;
    if (!written_by_a_job(record, info) || (code && file_matches(code, info)) || fetched_log ||
        unwanted)
        return WALK_SKIP;
    return WALK_TAKE;
}

static int choose(void *context, const char *path, const struct stat *info, struct dt_err *err)
{
    (void)err;
    const struct chooser *chooser = context;
    if (text_after(path_base(path), PARTIAL_FILE_PREFIX))
        return WALK_SKIP;
    int choice = chooser->taking_named ? WALK_TAKE : choose_by_default(chooser, path, info);
    if (choice == WALK_TAKE && stat_changed_ns(info) >= chooser->record->held_until)
        chooser->summary->all_held = false;
    return choice;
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
    struct chooser outside = *chooser;
    outside.root_fd = parent_fd;
    struct walk walk = {parent_fd, choose, &outside};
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
    struct dt_err ignored;
    folder_list(chooser->pool, AT_FDCWD, folder, &siblings, &ignored);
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
    struct strings named = {spec ? spec->results : NULL, spec ? spec->n_results : 0};
    return (struct results_query){named, named.count ? EARLIER_JOBS : ALL_JOBS, has_succeeded,
                                  spec && spec->framework == DT__FRAMEWORK__FRAMEWORK_RAY};
}

int results_list(struct workspace *workspace, const struct results_query *query, struct pool *pool,
                 struct file_list *list, Dt__ResultsSummary *summary, struct dt_err *err)
{
    AUTO(io_close) int root_fd = workspace_open(workspace, err);
    if (root_fd < 0)
        return -1;
    summary->listed_at = workspace_now(workspace);
    summary->all_held = true;
    struct chooser chooser = {pool,
                              root_fd,
                              query,
                              workspace_record(workspace, pool),
                              code_last_pushed(workspace, pool),
                              staged_files_load(workspace, pool),
                              summary,
                              false};
    if (query->others != NO_OTHERS &&
        list_path(&chooser, workspace->path, workspace->path, list, err) < 0)
        return -1;
    const char *of_ray = path_join(pool, env_own_or("HOME", "/"), "ray_results");
    if (query->others != NO_OTHERS && query->takes_ray_results && file_exists(of_ray) &&
        list_path(&chooser, workspace->path, of_ray, list, err) < 0)
        return -1;
    chooser.taking_named = true;
    for (size_t i = 0; i < query->paths.count; i++)
        if (list_named(&chooser, workspace->path, query->paths.items[i], list, err) < 0)
            return -1;
    file_list_sort(list);
    return 0;
}
