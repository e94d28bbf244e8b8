/* What is kept of a trial on disk, until a supervisor has it. */
#include "agent/sweep/internal.h"

#include <fcntl.h>

#include "agent/workspace/replica.h"
#include "common/text.h"

Dt__TrialReport *trial_load_report(struct pool *pool, const char *folder, struct dt_err *err)
{
    return message_load(pool, &dt__trial_report__descriptor, path_join(pool, folder, TRIAL_REPORT),
                        err);
}

int trial_save_report(const char *folder, Dt__TrialReport *report, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    Dt__TrialReport stored = *report;
    return message_save(path_join(&pool, folder, TRIAL_REPORT), &stored, SURVIVES_CRASH, err);
}

int trial_store_results(struct trial *trial, bool has_succeeded, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct workspace *workspace = &trial->node.workspace;
    struct results_query query = results_query_for(job_spec(trial->job), has_succeeded);
    struct file_list list = {0};
    Dt__ResultsSummary summary = DT__RESULTS_SUMMARY__INIT;
    if (results_list(workspace, &query, &pool, &list, &summary, err) < 0)
        return -1;
    if (summary.n_missing) { /* a slip in --results must not cost the results */
        query.others = ALL_JOBS;
        if (results_list(workspace, &query, &pool, &list, &summary, err) < 0)
            return -1;
    }
    if (checkpoints_amend_results(workspace, &query, true, &pool, &list, err) < 0)
        return -1;
    file_list_sort(&list);
    const char *cache = path_join(&pool, trial->folder, TRIAL_CACHE);
    bool needs_cache = !has_succeeded;
    for (size_t i = 0; i < list.count; i++) {
        Dt__File *file = list.files[i];
        if (!*file->origin)
            file->origin = path_join(&pool, workspace->path, file->path);
        needs_cache |= path_below(trial->node.state_folder, file->origin) != NULL;
    }
    Dt__StoredCode stored = DT__STORED_CODE__INIT;
    stored.files = list.files;
    stored.n_files = list.count;
    if (message_save(path_join(&pool, trial->folder, TRIAL_RESULTS), &stored, SURVIVES_CRASH, err) <
        0)
        return -1;
    /* With the laptop shut, a thousand trials may wait here. */
    replica_remove_copies(workspace, &list);
    if (!needs_cache)
        path_remove(cache, &(struct dt_err){0});
    return 0;
}

static int add_results(const char *folder, const char *prefix, struct pool *pool,
                       struct file_list *list, struct dt_err *err)
{
    const Dt__StoredCode *stored = message_load(pool, &dt__stored_code__descriptor,
                                                path_join(pool, folder, TRIAL_RESULTS), err);
    if (!stored) /* it has not ended, or could not start */
        return err->code == DT_ENOTFOUND ? 0 : -1;
    for (size_t i = 0; i < stored->n_files; i++) {
        Dt__File *file = stored->files[i];
        file->path = *prefix ? path_join(pool, prefix, file->path) : file->path;
        file_list_add(pool, list, file);
    }
    return 0;
}

int sweep_list_results(const struct workspace *workspace, const char *job_id, uint32_t number,
                       struct pool *pool, struct file_list *list, struct dt_err *err)
{
    const char *folder = sweep_folder(pool, workspace, job_id);
    struct strings names = {0};
    if (number)
        return add_results(path_join(pool, folder, trial_name(pool, number)), "", pool, list, err);
    if (folder_list(pool, AT_FDCWD, folder, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++)
        if (trial_name_parse(names.items[i], &number) &&
            add_results(path_join(pool, folder, names.items[i]), names.items[i], pool, list, err) <
                0)
            return -1;
    file_list_sort(list);
    return 0;
}
