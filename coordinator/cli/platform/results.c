/* Copying back what a platform has kept of a job. */
#include "coordinator/cli/platform/platform.h"

#include <fcntl.h>
#include <unistd.h>

#include "coordinator/cli/report.h"
#include "coordinator/cluster/output_folder.h"
#include "coordinator/data/pull.h"
#include "coordinator/submit/follow.h"
#include "coordinator/submit/submit.h"
#include "coordinator/ui/say.h"

#define STORED_CHECKPOINT "checkpoint"
#define LATE_LINES_MS MINUTES(3)

static int save_log(struct job_provider *provider, struct remote_job *job, const char *folder,
                    struct dt_err *err)
{
    const char *path = path_join(provider->pool, folder, MERGED_LOG);
    AUTO(output_folder_flush) struct output_folder output = {0};
    if (output_folder_open(&output, provider->pool, folder, job->id, err) < 0 ||
        output_folder_vacate(&output, MERGED_LOG, err) < 0)
        return -1;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "w");
    if (!file)
        return dt_fail_errno(err, "cannot write %s", path);
    struct follower follower = {provider, job,
                                printer_new((struct printer_settings){file, .notes = file}),
                                EVERY_NODE, .rank = -1};
    int result = remote_job_is_over(job) ? follower_run(&follower, clock_after(LATE_LINES_MS), err)
                                         : follower_read(&follower, err);
    follower_close(&follower);
    bool is_written = !ferror(file);
    if (fclose(file) != 0 || !is_written)
        result = dt_fail_errno(err, "cannot write %s", path);
    output_folder_claim(&output, MERGED_LOG);
    return result;
}

/* An earlier fetch's copy stays until the new one is whole. */
static int pull_checkpoint(struct pool *pool, const struct remote_job *job, const char *folder,
                           struct fetched *fetched, struct dt_err *err)
{
    const char *to = path_join(pool, folder, STORED_CHECKPOINT),
               *draft = path_join(pool, folder, OUTPUT_FOLDER_DRAFT);
    struct pulled pulled;
    AUTO(output_folder_flush) struct output_folder output = {0};
    say("fetching the newest checkpoint from %s", job->store);
    if (output_folder_open(&output, pool, folder, job->id, err) < 0 ||
        path_remove(draft, err) < 0 || data_pull(job->store, draft, &pulled, err) < 0 ||
        output_folder_vacate(&output, STORED_CHECKPOINT, err) < 0)
        return -1;
    fetched->files += pulled.files;
    fetched->bytes += pulled.bytes;
    if (rename(draft, to) < 0)
        return dt_fail_errno(err, "cannot write %s", to);
    output_folder_claim(&output, STORED_CHECKPOINT);
    return 0;
}

static int copy_results(struct job_provider *provider, const struct remote_job *job,
                        const char *path, const char *folder, struct fetched *fetched,
                        struct dt_err *err)
{
    const struct job_provider_ops *ops = provider->ops;
    int result =
        ops->fetch ? ops->fetch(provider, job, path, folder, &fetched->files, &fetched->bytes, err)
                   : dt_fail(err, DT_EUNSUPPORTED,
                             "--checkpoint-store, or have the script write to a bucket",
                             "%s keeps none of a job's files", ops->name);
    if (result < 0 && err->code == DT_EUNSUPPORTED && job->store && !path)
        return pull_checkpoint(provider->pool, job, folder, fetched, err);
    return result;
}

int platform_fetch_all(struct job_provider *provider, struct remote_job *job, const char *folder,
                       struct fetched *fetched, struct dt_err *err)
{
    folder = folder ? folder : path_join(provider->pool, RESULTS_FOLDER, job->id);
    if (output_folder_make(folder, err) < 0)
        return -1;
    strings_add(provider->pool, &fetched->folders, folder);
    int result = copy_results(provider, job, NULL, folder, fetched, err);
    if (result < 0 && (err->code == DT_EUNSUPPORTED || err->code == DT_ENOTFOUND)) {
        say("only the log is fetched: %s%s%s", err->msg, *err->hint ? "; try: " : "", err->hint);
        result = 0;
    }
    struct dt_err of_log;
    if (save_log(provider, job, folder, &of_log) < 0)
        say_warning("%s", of_log.msg);
    return result;
}

int platform_fetch(struct args *args, struct job_provider *provider, struct dt_err *err)
{
    const struct strings *words = &args->operands.words;
    if (words->count == 2 && args->output)
        return dt_fail(err, DT_EUSAGE, NULL, "give the destination once");
    const char *folder = words->count == 2 ? words->items[1] : args->output;
    struct remote_job job;
    struct fetched fetched = {0};
    if (remote_job_find(provider, args->job, &job, err) < 0)
        return -1;
    folder = folder ? folder : path_join(&args->pool, RESULTS_FOLDER, job.id);
    if (words->count)
        strings_add(&args->pool, &fetched.folders, folder);
    if ((words->count ? copy_results(provider, &job, words->items[0], folder, &fetched, err)
                      : platform_fetch_all(provider, &job, folder, &fetched, err)) < 0)
        return -1;
    fetched_print(&fetched, args->json);
    return 0;
}
