/* Noticing that a trial has written where the others read too. */
#include "agent/sweep/internal.h"

#include <fcntl.h>
#include <math.h>
#include <string.h>

#include "agent/workspace/code.h"
#include "common/text.h"

#define OWN_PATH_ADVICE "if each needs its own, put {trial} in that path"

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

/* Returns the path as the sweep keeps it, or NULL if it has not changed. */
static const char *tell_if_changed(struct trial *trial, const char *path, const char *advice)
{
    struct sweep *sweep = trial->sweep;
    struct strings *told = &sweep->shared_and_written;
    if (!has_changed(path, trial->began_wall_ms * 1000000, &(int){MOST_LOOKED_AT}))
        return NULL;
    HOLD(&sweep->lock);
    for (size_t i = 0; i < told->count; i++)
        if (text_equal(told->items[i], path))
            return told->items[i];
    strings_add(&sweep->pool, told, pool_string(&sweep->pool, path));
    spool_note(job_spool(sweep->job),
               "warning: all trials on this node share %.300s, and one has written there; %s", path,
               advice);
    return told->items[told->count - 1];
}

static const char *find_written_argument(struct trial *trial)
{
    const Dt__JobSpec *whole = trial->sweep->spec;
    const char *written = NULL;
    for (size_t i = 0; i < whole->n_args; i++) {
        const char *equals = strchr(whole->args[i], '='),
                   *path = equals ? equals + 1 : whole->args[i];
        const char *changed = *path == '/' && !text_after(path, "/dev/")
                                  ? tell_if_changed(trial, path, OWN_PATH_ADVICE)
                                  : NULL;
        written = written ? written : changed;
    }
    return written;
}

static void check_linked_files(struct trial *trial)
{
    AUTO(pool_free) struct pool pool = {0};
    struct file_list given = code_last_pushed(&trial->node.workspace, &pool);
    for (size_t i = 0; i < given.count; i++) {
        const char *original =
            path_join(&pool, trial->sweep->node->workspace.path, given.files[i]->path);
        struct stat info;
        if (given.files[i]->kind == DT__FILE_KIND__FILE_LINK && lstat(original, &info) == 0 &&
            S_ISREG(info.st_mode))
            tell_if_changed(trial, original, "have the script write a file of another name");
    }
}

static double first_step(const Dt__History *history)
{
    for (size_t i = 0; history && i < history->n_samples; i++)
        if (!isnan(history->samples[i]->step))
            return history->samples[i]->step;
    return NAN;
}

const char *trial_check_sharing(struct trial *trial, const Dt__TrialReport *report,
                                struct pool *pool)
{
    struct sweep *sweep = trial->sweep;
    const char *written = find_written_argument(trial);
    double first = first_step(report->history),
           last = progress_figure(report->status->progress, "step");
    check_linked_files(trial);
    HOLD(&sweep->lock);
    struct shared_output *shared = &sweep->shared_output;
    if (written && !shared->path && first < last / 4) {
        *shared = (struct shared_output){written, last};
        return NULL;
    }
    /* A cache is shared too, but does not make a trial begin late or not at all. */
    bool has_gone_on_from_it =
        shared->path && !trial->has_own_save && !(first < shared->last_step / 2);
    if (!has_gone_on_from_it || report->status->state != DT__JOB_STATE__JOB_SUCCEEDED)
        return NULL;
    return pool_printf(
        pool, "it began where another trial had left off, as they share %.300s; " OWN_PATH_ADVICE,
        shared->path);
}
