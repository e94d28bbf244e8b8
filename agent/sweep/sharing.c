/* Noticing that a trial has written where the others read too. */
#include "agent/sweep/internal.h"

#include <fcntl.h>
#include <string.h>

#include "agent/workspace/code.h"
#include "common/text.h"

enum {
    MOST_LOOKED_AT = 200 /* in each place */
};

static bool has_changed(const char *path, int64_t since_ns, int *looks_left)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings names = {0};
    struct stat info;
    if (--*looks_left < 0 || stat(path, &info) < 0)
        return false;
    if (S_ISREG(info.st_mode))
        return stat_changed_ns(&info) >= since_ns;
    if (S_ISDIR(info.st_mode))
        folder_list(&pool, AT_FDCWD, path, &names, &(struct dt_err){0});
    for (size_t i = 0; i < names.count; i++)
        if (has_changed(path_join(&pool, path, names.items[i]), since_ns, looks_left))
            return true;
    return false;
}

static void tell_if_changed(struct trial *trial, const char *path, const char *advice)
{
    struct sweep *sweep = trial->sweep;
    if (!has_changed(path, trial->began_wall_ms * 1000000, &(int){MOST_LOOKED_AT}))
        return;
    HOLD(&sweep->lock);
    if (strings_contain(&sweep->shared_and_written, path))
        return;
    strings_add(&sweep->pool, &sweep->shared_and_written, pool_string(&sweep->pool, path));
    spool_note(job_spool(sweep->job),
               "warning: all trials on this node share %.300s, and one has written there; %s", path,
               advice);
}

void trial_check_sharing(struct trial *trial)
{
    AUTO(pool_free) struct pool pool = {0};
    const Dt__JobSpec *whole = trial->sweep->spec;
    const struct workspace *own = &trial->node.workspace;
    for (size_t i = 0; i < whole->n_args; i++) {
        const char *equals = strchr(whole->args[i], '='),
                   *path = equals ? equals + 1 : whole->args[i];
        if (*path == '/' && !text_after(path, "/dev/"))
            tell_if_changed(trial, path, "if each needs its own, put {trial} in that path");
    }
    struct file_list given = code_last_pushed(own, &pool);
    for (size_t i = 0; i < given.count; i++) {
        const char *path = given.files[i]->path;
        const char *original = path_join(&pool, trial->sweep->node->workspace.path, path);
        struct stat info;
        if (given.files[i]->kind == DT__FILE_KIND__FILE_LINK && lstat(original, &info) == 0 &&
            S_ISREG(info.st_mode))
            tell_if_changed(trial, original, "have the script write a file of another name");
    }
}
