/* Putting the laptop's copy of a job's files among its results. */
#include "coordinator/supervise/ending.h"

#include "common/text.h"
#include "coordinator/results/fetch.h"
#include "coordinator/results/output_folder.h"
#include "coordinator/ui/say.h"
#include "lib/checkpoint/cache.h"

/* What the nodes that were fetched lack of it goes under its own names. Its save goes beside that
 * too, as they may have left a torn one. */
static struct file_list name_laptops_copy(struct ending *ending, const Dt__Manifest *newest)
{
    struct pool *pool = &ending->cluster.pool;
    char *folder = ending->supervisor->task.spec->checkpoints->folder;
    struct strings named = {&folder, *folder && !text_equal(folder, ".")};
    newest = manifest_in_layout(pool, newest,
                                &(struct file_layout){true, named.count ? folder : "", named});
    struct file_list files = {0}, save = manifest_save(pool, newest);
    for (size_t i = 0; i < newest->n_files; i++) {
        Dt__File *file = newest->files[i];
        struct stat info;
        bool is_named = named.count && path_below(folder, file->path);
        bool is_of_save =
            !file->use && !file->aside && (is_named || file_list_find(&save, file->path));
        if (file->kind == DT__FILE_KIND__FILE_FOLDER)
            continue;
        bool was_fetched = ending->has_fetched_any &&
                           lstat(path_join(pool, ending->folder, file->path), &info) == 0;
        if (!was_fetched && !(is_of_save && ending->has_fetched_any))
            file_list_add(pool, &files, file);
        if (is_of_save && (is_named || ending->has_fetched_any)) {
            file = pool_copy(pool, file, sizeof *file);
            file->path = path_beside(pool, named, file->path, COMMITTED_SUFFIX);
            file_list_add(pool, &files, file);
        }
    }
    return files;
}

static int export_laptops_copy(struct ending *ending, const char *cache, const Dt__Manifest *newest,
                               struct dt_err *err)
{
    const struct supervision *task = &ending->supervisor->task;
    struct pool *pool = &ending->cluster.pool;
    if (!ending->folder)
        ending->folder =
            task->run->output ? task->run->output : path_join(pool, RESULTS_FOLDER, task->spec->id);
    const char *draft = path_join(pool, ending->folder, OUTPUT_FOLDER_DRAFT);
    AUTO(output_folder_flush) struct output_folder output = {0};
    if (output_folder_open(&output, pool, ending->folder, task->run->id, err) < 0 ||
        path_remove(draft, err) < 0 ||
        checkpoint_cache_export(cache, name_laptops_copy(ending, newest), draft, err) < 0)
        return -1;
    return output_folder_take(&output, draft, err);
}

bool save_laptops_copy(struct ending *ending)
{
    struct pool *pool = &ending->cluster.pool;
    const char *cache = run_path(pool, ending->supervisor->task.run, RUN_CHECKPOINT_CACHE);
    const Dt__JobStatus *lead =
        ending->has_leads_results ? ending->members.items[0]->status->job : NULL;
    struct whole_saves saves;
    struct dt_err err;
    int result = checkpoint_cache_find_whole(pool, cache, &saves, &err);
    const Dt__Version *version = result == 0 && saves.newest ? saves.newest->version : NULL;
    bool lead_had_it = lead && version_compare(lead->held, version) >= 0;
    bool came_with_results = ending->has_all_results && (has_succeeded(ending) || lead_had_it);
    /* A version of no attempt is the user's own --resume-from. */
    bool holds_no_work = !version || !version->attempt;
    if (result == 0 && (holds_no_work || came_with_results))
        return true;
    if (result < 0 || export_laptops_copy(ending, cache, saves.newest, &err) < 0) {
        say_warning("the last checkpoint stays in %s: %s", cache, err.msg);
        return false;
    }
    say("this laptop's copy of the last whole checkpoint is in %s", ending->folder);
    return true;
}
