/* What a coordinator's job does about the workspace, whether or not it keeps checkpoints. */
#include "agent/job/internal.h"

#include "agent/workspace/bulk.h"
#include "agent/workspace/earlier.h"
#include "common/text.h"
#include "common/units.h"
#include "lib/job/job_state.h"

#define READING_MS MINUTES(1) /* after the first step, for data to have been read */

static struct strings named_folders(const Dt__JobSpec *spec, struct pool *pool)
{
    const Dt__CheckpointSettings *settings = spec->checkpoints;
    struct strings named = {0};
    for (size_t i = 0; settings && i <= settings->n_more_folders; i++) {
        const char *folder = i ? settings->more_folders[i - 1] : settings->folder;
        if (*folder && !text_equal(folder, "."))
            strings_add(pool, &named, folder);
    }
    return named;
}

/* A run's own files are its to change. */
static int goes_on_with_the_run(struct job *job, struct pool *pool, struct dt_err *err)
{
    const Dt__CheckpointSettings *settings = job->spec->checkpoints;
    if (!settings || settings->fresh || settings->resume)
        return settings && settings->resume;
    const Dt__StoredOwner *owner = checkpoints_owner(job->node, pool, err);
    return owner ? text_equal(owner->owner, settings->owner) && !owner->has_succeeded : -1;
}

int job_protect_earlier_files(struct job *job, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    int goes_on = goes_on_with_the_run(job, &pool, err);
    if (goes_on)
        return MIN(goes_on, 0);
    return earlier_files_protect(&job->node->workspace, job->spec, named_folders(job->spec, &pool),
                                 err);
}

void job_release_earlier_files(struct job *job)
{
    struct dt_err err;
    if (earlier_files_release(&job->node->workspace, job->spec, &err) < 0)
        spool_note(job->spool, "%s", err.msg);
}

/* Returns whether to look again later. */
static bool leave_bulk(struct job *job, int64_t from, int64_t until)
{
    AUTO(pool_free) struct pool pool = {0};
    struct workspace *workspace = &job->node->workspace;
    struct scope scope = scope_of_workspace(&pool, workspace, job_spec_owns_machine(job->spec));
    struct strings wanted = named_folders(job->spec, &pool);
    for (size_t i = 0; i < job->spec->n_results; i++) {
        const char *result = job->spec->results[i], *below = path_below(workspace->path, result);
        bool is_outside = *result == '/' && !below;
        strings_add(&pool, &wanted,
                    path_join(&pool, is_outside ? OUTSIDE_FOLDER : "",
                              path_tidy(&pool, below ? below : result)));
    }
    struct bulk_found found;
    struct dt_err err;
    scope.since = from;
    if (bulk_find(&pool, &scope, wanted, from, until, &found, &err) < 0)
        return false; /* when in doubt, keep */
    for (size_t i = 0; i < found.count; i++) {
        const char *path = found.items[i]->path;
        path += scope_is_outside(path) ? sizeof OUTSIDE_FOLDER - 1 : 0;
        workspace_add_bulk(workspace, found.items[i]);
        spool_note(
            job->spool,
            "%.300s (%s) was made before the first step, so it is neither copied nor fetched; "
            "name it in --results if it is a result",
            path, format_size(found.items[i]->bytes).text);
    }
    return found.has_unread;
}

void job_look_for_bulk(struct job *job)
{
    monitor_lock(&job->lock);
    int64_t from = job->workers_began_ns, until = job->first_step_ns;
    monitor_unlock(&job->lock);
    for (int looks = 0; looks < 2; looks++) {
        bool is_in_doubt = leave_bulk(job, from, until);
        if (job->checkpoints)
            checkpoints_note_bulk(job->checkpoints);
        if (!is_in_doubt || wakeup_wait(&job->closed_wakeup, clock_after(READING_MS)))
            return;
    }
}
