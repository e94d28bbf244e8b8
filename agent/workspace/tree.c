#define _GNU_SOURCE
#include "agent/workspace/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"
#include "lib/checkpoint/manifest.h"

struct walker {
    const struct scope *scope;
    const struct tree_visitor *visitor;
    struct pool pool;
    struct strings visited; /* real folders that have another name among the job's files */
};

static int visit(struct walker *walker, const struct tree_folder *folder, const char *name,
                 struct dt_err *err);

static int enter(struct walker *walker, const struct tree_folder *folder, struct dt_err *err)
{
    const struct tree_visitor *visitor = walker->visitor;
    AUTO(pool_free) struct pool pool = {0};
    struct strings names;
    if (visitor->enter)
        visitor->enter(visitor->context, folder);
    if (folder_list(&pool, AT_FDCWD, folder->real, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++)
        if (visit(walker, folder, names.items[i], err) < 0)
            return -1;
    return 0;
}

static bool is_the_jobs(const struct walker *walker, const struct tree_entry *entry)
{
    const char *script = walker->scope->script;
    return !(script && text_equal(script, entry->real)) &&
           (!entry->is_elsewhere || entry->info->st_uid == geteuid()) &&
           scope_takes_file(walker->scope, entry->path, entry->info);
}

static int take(const struct walker *walker, const struct tree_entry *entry, struct dt_err *err)
{
    if (!file_path_is_safe(entry->path))
        return dt_fail(err, DT_ELIMIT, NULL, "%.200s is over the limit of %d levels or %d bytes",
                       entry->path, FILE_DEPTH_LIMIT, FILE_PATH_LIMIT);
    return walker->visitor->take(walker->visitor->context, entry, err);
}

static bool is_torn_folder(struct pool *pool, const struct tree_folder *folder)
{
    if (!text_ends_with(folder->path, TORN_SUFFIX))
        return false;
    const char *beside = pool_copy(pool, folder->real, strlen(folder->real) - strlen(TORN_SUFFIX));
    return text_equal(folder->path, WORKSPACE_NAME TORN_SUFFIX) || file_exists(beside);
}

static bool may_enter(const struct walker *walker, const struct tree_folder *folder)
{
    const struct tree_visitor *visitor = walker->visitor;
    AUTO(pool_free) struct pool pool = {0};
    if (strings_contain(&walker->visited, folder->real) ||
        text_equal(folder->real, walker->scope->state_folder))
        return false;
    bool is_named = strings_contain(&walker->scope->named, folder->path);
    if (!is_named && !scope_enters_folder(folder->path, folder->real))
        return false;
    const char *why = NULL;
    if (!visitor->takes_torn && is_torn_folder(&pool, folder))
        why = "of no whole save";
    else if (access(folder->real, R_OK | X_OK) < 0 && errno == EACCES)
        why = "not readable";
    if (why && visitor->pass_over)
        visitor->pass_over(visitor->context, folder->path, why);
    return !why;
}

/* Another node has the folder elsewhere, and a link to the newest save is a common thing. */
static const char *make_relative(struct pool *pool, const char *top, const char *link,
                                 const char *target, const char *real_target)
{
    const char *below = path_below(top, target);
    if (!below && real_target)
        below = path_below(top, real_target);
    if (!below)
        return target;
    for (const char *at = path_below(top, link); (at = strchr(at, '/')); at++)
        below = pool_printf(pool, "../%s", below);
    return below;
}

static int follow(struct walker *walker, struct tree_entry link, const char *real,
                  struct dt_err *err)
{
    struct stat info;
    if (stat(real, &info) < 0)
        return errno == ENOENT ? 0 : dt_fail_errno(err, "cannot look at %s", link.path);
    struct tree_entry behind = {link.path, real, &info, link.target, true};
    struct tree_folder folder = {link.path, real, real, true};
    bool holds_the_workspace = path_below(real, walker->scope->roots[0].real);
    if (S_ISREG(info.st_mode) && is_the_jobs(walker, &behind))
        return take(walker, &behind, err);
    if (!S_ISDIR(info.st_mode) || holds_the_workspace || !may_enter(walker, &folder))
        return is_the_jobs(walker, &link) ? take(walker, &link, err) : 0;
    strings_add(&walker->pool, &walker->visited, pool_string(&walker->pool, real));
    if (is_the_jobs(walker, &link) && take(walker, &behind, err) < 0)
        return -1;
    return enter(walker, &folder, err);
}

static int visit_link(struct walker *walker, const struct tree_folder *folder,
                      struct tree_entry link, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    char *target = pool_alloc(&pool, FILE_PATH_LIMIT + 1);
    if (readlink(link.real, target, FILE_PATH_LIMIT) < 0)
        return errno == ENOENT || errno == EINVAL
                   ? 0
                   : dt_fail_errno(err, "cannot read the link %s", link.path);
    const char *real = path_real(&pool, link.real), *workspace = walker->scope->roots[0].real;
    link.target = target;
    if (real && !file_path_is_within(folder->top, real) && !file_path_is_within(workspace, real))
        return follow(walker, link, real, err);
    if (*target == '/')
        link.target = make_relative(&pool, folder->top, link.real, target, real);
    return is_the_jobs(walker, &link) ? take(walker, &link, err) : 0;
}

static int visit(struct walker *walker, const struct tree_folder *folder, const char *name,
                 struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct stat info;
    struct tree_entry entry = {path_join(&pool, folder->path, name),
                               path_join(&pool, folder->real, name), &info, "",
                               folder->is_elsewhere};
    if (lstat(entry.real, &info) < 0) {
        bool is_gone = errno == ENOENT || errno == ENOTDIR || errno == ESTALE;
        return is_gone ? 0 : dt_fail_errno(err, "cannot look at %.200s", entry.path);
    }
    if (S_ISLNK(info.st_mode))
        return visit_link(walker, folder, entry, err);
    if (S_ISREG(info.st_mode))
        return is_the_jobs(walker, &entry) ? take(walker, &entry, err) : 0;
    struct tree_folder inner = {entry.path, entry.real, folder->top, folder->is_elsewhere};
    if (!S_ISDIR(info.st_mode) || !may_enter(walker, &inner))
        return 0;
    if (!scope_is_outside(entry.path) && is_the_jobs(walker, &entry) &&
        take(walker, &entry, err) < 0)
        return -1;
    return enter(walker, &inner, err);
}

static void walker_free(struct walker *walker)
{
    pool_free(&walker->pool);
}

static struct walker walker_new(const struct scope *scope, const struct tree_visitor *visitor)
{
    struct walker walker = {.scope = scope, .visitor = visitor};
    for (size_t i = 0; i < scope->root_count; i++)
        strings_add(&walker.pool, &walker.visited, scope->roots[i].real);
    return walker;
}

int tree_walk(const struct scope *scope, const struct tree_visitor *visitor, struct dt_err *err)
{
    AUTO(walker_free) struct walker walker = walker_new(scope, visitor);
    for (const struct scope_root *root = scope->roots; root < scope->roots + scope->root_count;
         root++) {
        struct tree_folder folder = {root->path, root->real, root->real,
                                     text_equal(root->path, OUTSIDE_FOLDER)};
        if (enter(&walker, &folder, err) < 0)
            return -1;
    }
    return 0;
}

int tree_visit(const struct scope *scope, const struct tree_visitor *visitor,
               const struct tree_folder *folder, const char *name, struct dt_err *err)
{
    AUTO(walker_free) struct walker walker = walker_new(scope, visitor);
    return visit(&walker, folder, name, err);
}

Dt__File *tree_describe(struct pool *pool, const struct tree_entry *entry)
{
    Dt__File *file = NEW_MESSAGE(pool, file);
    file_describe(file, entry->info);
    file->path = pool_string(pool, entry->path);
    file->origin = pool_string(pool, entry->real);
    file->target = pool_string(pool, entry->target);
    return file;
}

struct listing {
    struct pool *pool;
    struct file_list *list;
};

static int add_to_list(void *context, const struct tree_entry *entry, struct dt_err *err)
{
    const struct listing *listing = context;
    if (listing->list->count == FILE_COUNT_LIMIT)
        return dt_fail(err, DT_ELIMIT, NULL, "there are more than %d files", FILE_COUNT_LIMIT);
    file_list_add(listing->pool, listing->list, tree_describe(listing->pool, entry));
    return 0;
}

int tree_list(const struct scope *scope, struct pool *pool, struct file_list *list,
              struct dt_err *err)
{
    *list = (struct file_list){0};
    struct tree_visitor visitor = {&(struct listing){pool, list}, .take = add_to_list};
    if (tree_walk(scope, &visitor, err) < 0)
        return -1;
    file_list_sort(list);
    return 0;
}

int tree_open(const char *real)
{
    int flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC, fd = open(real, flags | O_NOATIME);
    return fd < 0 && errno == EPERM ? open(real, flags) : fd; /* it is another user's */
}
