/* Copying back what a platform has kept of a job. */
#include "coordinator/cli/platform/platform.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/text.h"
#include "coordinator/data/pull.h"
#include "coordinator/platforms/cloud/kept_results.h"
#include "coordinator/results/output_folder.h"
#include "coordinator/status/report.h"
#include "coordinator/submit/follow.h"
#include "coordinator/submit/submit.h"
#include "coordinator/ui/say.h"
#include "lib/checkpoint/manifest.h"
#include "storage/data_set.h"

#define STORED_CHECKPOINT "checkpoint"
#define LATE_LINES_MS MINUTES(3)

static int save_log(struct platform *platform, struct platform_job *job, const char *folder,
                    struct dt_err *err)
{
    const char *path = path_join(platform->pool, folder, MERGED_LOG);
    AUTO(output_folder_flush) struct output_folder output = {0};
    if (output_folder_open(&output, platform->pool, folder, job->id, err) < 0 ||
        output_folder_vacate(&output, MERGED_LOG, err) < 0)
        return -1;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "w");
    if (!file)
        return dt_fail_errno(err, "cannot write %s", path);
    struct follower follower = {platform, job,
                                printer_new((struct printer_settings){file, .notes = file}),
                                EVERY_NODE, .rank = -1};
    int result = platform_job_is_over(job)
                     ? follower_run(&follower, clock_after(LATE_LINES_MS), err)
                     : follower_read(&follower, err);
    follower_close(&follower);
    bool is_written = !ferror(file);
    if (fclose(file) != 0 || !is_written)
        result = dt_fail_errno(err, "cannot write %s", path);
    output_folder_claim(&output, MERGED_LOG);
    return result;
}

static int move_in(struct output_folder *output, const char *draft, const char *name,
                   struct dt_err *err)
{
    const char *to = path_join(output->pool, output->folder, name);
    if (output_folder_vacate(output, name, err) < 0)
        return -1;
    if (rename(path_join(output->pool, draft, name), to) < 0)
        return dt_fail_errno(err, "cannot write %s", to);
    output_folder_claim(output, name);
    return 0;
}

/* An earlier fetch's copy stays until the new one is whole. */
static int pull_checkpoint(struct platform *platform, const struct platform_job *job,
                           const char *folder, const char *name, struct fetched *fetched,
                           struct dt_err *err)
{
    struct pool *pool = platform->pool;
    const char *draft = path_join(pool, folder, OUTPUT_FOLDER_DRAFT),
               *to = path_join(pool, draft, name);
    struct pulled pulled;
    AUTO(output_folder_flush) struct output_folder output = {0};
    say("fetching the newest checkpoint from %s", job->store ? job->store : job->results);
    if (output_folder_open(&output, pool, folder, job->id, err) < 0 ||
        path_remove(draft, err) < 0 || folder_make(draft, 0777, err) < 0)
        return -1;
    int result = job->store
                     ? data_pull(job->store, to, &pulled, err)
                     : platform->ops->results->pull_save(platform, job->results, to, &pulled, err);
    /* What the job wrote outside its --checkpoint-dir lies beside that. */
    const char *beside = pool_printf(pool, "%s." WORKSPACE_NAME, name);
    if (result == 0 && file_exists(path_join(pool, draft, beside)))
        result = move_in(&output, draft, beside, err);
    if (result == 0 && (result = move_in(&output, draft, name, err)) == 0) {
        fetched->files += pulled.files;
        fetched->bytes += pulled.bytes;
    }
    path_remove(draft, &(struct dt_err){0});
    return result;
}

static int download(struct platform *platform, const struct platform_job *job,
                    const Dt__DataSet *files, const char *folder, struct fetched *fetched,
                    struct dt_err *err)
{
    const char *draft = path_join(platform->pool, folder, OUTPUT_FOLDER_DRAFT);
    AUTO(output_folder_flush) struct output_folder output = {0};
    say("fetching the results from %s", job->results);
    if (output_folder_open(&output, platform->pool, folder, job->id, err) < 0 ||
        path_remove(draft, err) < 0 ||
        platform->ops->results->download(platform, job->results, files, draft, err) < 0 ||
        output_folder_take(&output, draft, err) < 0) {
        if (err->code == DT_ENOTFOUND) /* which would pass for a job that has no results */
            err->code = DT_EFAILED;
        return -1;
    }
    fetched->files += files->n_objects;
    fetched->bytes += data_set_bytes(files);
    return 0;
}

static int judge_unfinished(struct pool *pool, const struct platform_job *job,
                            const struct kept_results *kept, struct dt_err *err)
{
    const struct strings *nodes = &kept->unfinished;
    if (!nodes->count)
        return 0;
    const char *which = pool_printf(pool, "node%s %.200s", text_plural(nodes->count),
                                    strings_join(pool, nodes, ", "));
    if (job->state == PLATFORM_SUCCEEDED)
        return dt_fail(err, DT_EFAILED, "`dtrain logs`, to see why",
                       "not all results of %s have reached %s", which, job->results);
    if (!platform_job_is_over(job))
        say("the job has not ended, so these are its files as they were last copied");
    else if (kept->files.n_objects)
        say_warning("%s ended without a last copy, so the newest files may be missing", which);
    return 0;
}

static const char *name_checkpoint(const Dt__DataSet *results)
{
    for (size_t i = 0; i < results->n_objects; i++)
        if (file_path_is_within(STORED_CHECKPOINT, results->objects[i]->path))
            return "stored-" STORED_CHECKPOINT;
    return STORED_CHECKPOINT;
}

static int pull_kept(struct platform *platform, const struct platform_job *job, const char *path,
                     const char *folder, struct fetched *fetched, struct dt_err *err)
{
    struct kept_results kept;
    if (kept_results_list(platform, job, path, &kept, err) < 0 ||
        (kept.files.n_objects && download(platform, job, &kept.files, folder, fetched, err) < 0))
        return -1;
    if (path && !kept.files.n_objects)
        return dt_fail(err, DT_ENOTFOUND, "`dtrain fetch`, for all that there is",
                       "%s is not among the results in %s", path, job->results);
    /* After a success the results hold the last save, and it is whole. */
    bool may_lack_save = platform_job_is_over(job) && job->state != PLATFORM_SUCCEEDED;
    bool has_saves = job->store || (may_lack_save && platform->ops->results->pull_save);
    if (has_saves && !path &&
        pull_checkpoint(platform, job, folder, name_checkpoint(&kept.files), fetched, err) < 0 &&
        err->code != DT_ENOTFOUND)
        return -1;
    return judge_unfinished(platform->pool, job, &kept, err);
}

static int copy_results(struct platform *platform, const struct platform_job *job, const char *path,
                        const char *folder, struct fetched *fetched, struct dt_err *err)
{
    const struct platform_ops *ops = platform->ops;
    if (job->results)
        return pull_kept(platform, job, path, folder, fetched, err);
    int result =
        ops->fetch
            ? ops->fetch(platform, job, path, folder, &fetched->files, &fetched->bytes, err)
            : dt_fail(err, DT_EUNSUPPORTED, NULL, "the job was given no bucket for its results");
    if (result < 0 && err->code == DT_EUNSUPPORTED && job->store && !path)
        return pull_checkpoint(platform, job, folder, STORED_CHECKPOINT, fetched, err);
    return result;
}

static void release(struct platform *platform, struct platform_job *job, const char *folder)
{
    struct dt_err err;
    if (platform->ops->release(platform, job, folder, &err) < 0) {
        say_warning("%s; `dtrain destroy` tries again", err.msg);
        return;
    }
    job->results = NULL;
    if (!platform->target.job)
        platform_job_note_end(platform, job);
}

int platform_fetch_all(struct platform *platform, struct platform_job *job, const char *folder,
                       struct fetched *fetched, struct dt_err *err)
{
    folder = folder ? folder : path_join(platform->pool, RESULTS_FOLDER, job->id);
    if (output_folder_make(folder, err) < 0)
        return -1;
    strings_add(platform->pool, &fetched->folders, folder);
    int result = copy_results(platform, job, NULL, folder, fetched, err);
    bool is_whole = result == 0 && platform_job_is_over(job);
    if (result < 0 && (err->code == DT_EUNSUPPORTED || err->code == DT_ENOTFOUND)) {
        say("only the log is fetched: %s%s%s", err->msg, *err->hint ? "; try: " : "", err->hint);
        result = 0;
    }
    struct dt_err of_log;
    if (save_log(platform, job, folder, &of_log) < 0)
        say_warning("%s", of_log.msg);
    else if (is_whole && platform->ops->release)
        release(platform, job, folder);
    return result;
}

int platform_fetch(struct args *args, struct platform *platform, struct dt_err *err)
{
    const struct strings *words = &args->operands.words;
    if (words->count == 2 && args->settings.output)
        return dt_fail(err, DT_EUSAGE, NULL, "give the destination once");
    const char *folder = words->count == 2 ? words->items[1] : args->settings.output;
    struct platform_job job;
    struct fetched fetched = {0};
    if (platform_job_find(platform, args->settings.job, &job, err) < 0)
        return -1;
    folder = folder ? folder : path_join(&args->pool, RESULTS_FOLDER, job.id);
    if (words->count)
        strings_add(&args->pool, &fetched.folders, folder);
    if ((words->count ? copy_results(platform, &job, words->items[0], folder, &fetched, err)
                      : platform_fetch_all(platform, &job, folder, &fetched, err)) < 0)
        return -1;
    fetched_print(&fetched, args->settings.json);
    return 0;
}
