#include "coordinator/results/fetch.h"

#include "common/io.h"
#include "common/text.h"
#include "coordinator/base/json.h"
#include "coordinator/cli/platform/platform.h"
#include "coordinator/cli/shared/command.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/cluster/wake.h"
#include "coordinator/code/copy.h"
#include "coordinator/data/pull.h"
#include "coordinator/results/output_folder.h"
#include "coordinator/status/report.h"
#include "coordinator/ui/say.h"
#include <fcntl.h>

static int pull_results(struct pool *pool, const char *from, const char *to, const char *job_id,
                        struct pulled *pulled, struct dt_err *err)
{
    AUTO(output_folder_flush) struct output_folder output = {0};
    const char *draft = pool_printf(pool, "%s/" OUTPUT_FOLDER_DRAFT "-%s", to, job_id);
    if (output_folder_open(&output, pool, to, job_id, err) < 0 ||
        data_pull(from, draft, pulled, err) < 0)
        return -1;
    return output_folder_take(&output, draft, err);
}

#define RESCUED_FOLDER "results"

enum {
    MOST_EARLIER_NAMED = 10
};

/* Of a job whose machines were taken away before they could leave their results. */
static int fetch_last_copy(struct args *args, const char *bucket, struct strings jobs,
                           const struct fetch_request *request, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    const char *job = jobs.items[0], *from = pool_printf(pool, "%s/%s/checkpoints", bucket, job);
    if (request->paths.count)
        return dt_fail(err, DT_ESTATE, "`dtrain fetch`, with no path",
                       "the machines have gone, and the last copy in %s comes only as a whole",
                       from);
    const char *folder =
        request->destination ? request->destination : path_join(pool, RESULTS_FOLDER, job);
    const char *to = path_join(pool, folder, "last-copy");
    struct pulled pulled;
    say("the machines have gone; fetching the last copy of the job's files from %s", from);
    if (output_folder_make(folder, err) < 0 || data_pull_checkpoints(from, to, &pulled, err) < 0)
        return -1;
    for (size_t i = 1; i < MIN(jobs.count, 1 + MOST_EARLIER_NAMED); i++)
        if (!text_equal(jobs.items[i], RESCUED_FOLDER))
            say("an earlier job's files are not among them; `dtrain data pull %s/%s/checkpoints "
                "%s` gets those",
                bucket, jobs.items[i], jobs.items[i]);
    fetched_print(
        &(struct fetched){{(char **)&to, 1}, .files = pulled.files, .bytes = pulled.bytes},
        args->settings.json);
    return 0;
}

static struct provider *find_bucket_keeper(struct cluster *cluster)
{
    EACH_PROVIDER (provider, cluster)
        if (provider->ops->bucket)
            return provider;
    return NULL;
}

/* What machines that ended their own billing have left in the provider's bucket. */
static int fetch_rescued(struct args *args, struct cluster *cluster,
                         const struct fetch_request *request, struct dt_err *err)
{
    struct provider *provider = find_bucket_keeper(cluster);
    struct pool *pool = &args->pool;
    struct dt_err failure;
    const char *bucket = provider->ops->bucket(provider, NULL, cluster->name, &failure);
    struct strings folders, jobs;
    bool has_any = bucket && data_list_folders(pool, bucket, &folders, &failure) == 0;
    if (has_any && !text_equal(folders.items[0], RESCUED_FOLDER))
        return fetch_last_copy(args, bucket, folders, request, err);
    const char *all = has_any ? path_join(pool, bucket, RESCUED_FOLDER "/") : NULL;
    const char *job =
        all && data_list_folders(pool, all, &jobs, &failure) == 0 ? jobs.items[0] : NULL;
    if (!job && failure.code != DT_ENOTFOUND)
        *err = failure;
    if (!job)
        return -1;
    const char *from =
        pool_printf(pool, "%s%s/%s", all, job, request->paths.count ? request->paths.items[0] : "");
    const char *to =
        request->destination ? request->destination : path_join(pool, RESULTS_FOLDER, job);
    struct pulled pulled;
    say("the machines have gone; fetching %s", from);
    if (output_folder_make(to, err) < 0 ||
        (request->paths.count ? data_pull(from, to, &pulled, err)
                              : pull_results(pool, from, to, job, &pulled, err)) < 0)
        return -1;
    fetched_print(
        &(struct fetched){{(char **)&to, 1}, .files = pulled.files, .bytes = pulled.bytes},
        args->settings.json);
    return 0;
}

/* Its machines have gone, and its results are on the laptop. */
static int fetch_past(struct args *args, const struct fetch_request *request, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    const char *folder = args->record->folder, *to = request->destination;
    const char *path = request->paths.count ? path_tidy(pool, request->paths.items[0]) : "";
    const char *from = *path ? path_join(pool, folder, path) : folder;
    if (!file_exists(from))
        return dt_fail(err, DT_ENOTFOUND, NULL, "run %s has ended, and there is nothing at %s",
                       args->run.id, from);
    struct bundle results = {.folder = folder, .folder_fd = open(folder, O_RDONLY | O_CLOEXEC)};
    AUTO(io_close) int fd = results.folder_fd;
    const char *real = to ? path_real(pool, to) : NULL, *own = path_real(pool, folder);
    bool is_there = !to || (real && own && text_equal(real, own));
    if (file_list_walk(pool, &(struct walk){.root_fd = fd}, path, &results.files, err) < 0)
        return -1;
    AUTO(output_folder_flush) struct output_folder output = {0};
    const char *draft = is_there ? NULL : path_join(pool, to, OUTPUT_FOLDER_DRAFT);
    if (draft &&
        (output_folder_open(&output, pool, to, args->run.id, err) < 0 ||
         code_copy(&results, draft, err) < 0 || output_folder_take(&output, draft, err) < 0))
        return -1;
    fetched_print(&(struct fetched){{(char **)(is_there ? &from : &to), 1},
                                    .files = results.files.count,
                                    .bytes = file_list_bytes(&results.files)},
                  args->settings.json);
    return 0;
}

static int fetch(struct args *args, struct dt_err *err)
{
    const struct strings *words = &args->operands.words;
    if (words->count == 2 && args->settings.output)
        return dt_fail(err, DT_EUSAGE, NULL, "give the destination once");
    struct fetch_request request = {
        .paths = {words->items, MIN(words->count, 1)},
        .destination = words->count == 2 ? words->items[1] : args->settings.output,
        .takes_any_node = true,
    };
    if (args->run.is_finished)
        return fetch_past(args, &request, err);
    if (args->record && *args->record->folder && !request.destination && !words->count)
        request.destination = args->record->folder;
    AUTO(cluster_close) struct cluster cluster = {0};
    struct nodes nodes;
    struct fetched fetched = {0};
    /* With its state gone, a node knows of no results, but it may still have a named file. */
    enum effort effort = args->operands.words.count ? START_IF_STOPPED : REINSTALL_IF_KNOWN;
    if (open_nodes(args, effort, &cluster, &nodes, err) < 0)
        return err->code == DT_ENOTFOUND && find_bucket_keeper(&cluster)
                   ? fetch_rescued(args, &cluster, &request, err)
                   : -1;
    request.is_partial = nodes.count < cluster.nodes.count;
    struct strings woken = {0};
    nodes_survey(nodes, false);
    /* While the job runs, a stopped node is a supervisor's business. */
    struct cluster_jobs jobs = jobs_gather(&cluster.pool, nodes);
    const struct cluster_job *job = jobs_foremost(jobs);
    bool may_wake = !job || job_state_is_final(job->state);
    if (!may_wake)
        jobs_excuse_replaced(jobs, nodes);
    else if (cluster_wake(&cluster, &nodes, &woken, err) < 0)
        return -1;
    int result = fetch_results(&args->pool, nodes, &request, &fetched, err);
    cluster_put_back(&cluster, &woken);
    if (result < 0 || nodes_report(nodes, err) < 0)
        return -1;
    if (fetched.folders.count == 0 && words->count)
        return dt_fail(err, DT_ENOTFOUND, "`dtrain run ls` shows the workspace",
                       "no node has a file at %s", words->items[0]);
    if (fetched.folders.count == 0)
        say("there are no results to fetch");
    fetched_print(&fetched, args->settings.json);
    return 0;
}

const struct command fetch_command = {
    .name = "fetch",
    .operands = "[RUN] [PATH] [DEST]",
    .summary = "copy the job's results, or one path, from the nodes",
    .example = "dtrain fetch out/model.pt .",
    .settings = {.names = "output node json job"},
    .most_words = 3,
    .takes_run = true,
    .run = fetch,
    .at_platform = platform_fetch,
};
