#include "coordinator/results/fetch.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/logs/feed.h"
#include "coordinator/results/fetch_names.h"
#include "coordinator/results/fetch_room.h"
#include "coordinator/results/run_info.h"
#include "coordinator/ui/progress.h"
#include "coordinator/ui/say.h"
#include "lib/files/file_receive.h"

#define COMPLETE_FETCHES "fetched-jobs"

static struct haul *haul_of(const struct fetch *fetch, const struct node *node)
{
    struct haul *haul = fetch->hauls;
    while (haul->node != node)
        haul++;
    return haul;
}

static int list_once(struct node *node, struct link *link, void *context, struct dt_err *err)
{
    const struct fetch *fetch = context;
    struct haul *haul = haul_of(fetch, node);
    Dt__ResultsRequest request = DT__RESULTS_REQUEST__INIT;
    request.paths = fetch->request->paths.items;
    request.n_paths = fetch->request->paths.count;
    request.all_written = fetch->all_written;
    AUTO(rpc_call_free) struct rpc_call call = {0};
    struct file_list listed = haul->listed = (struct file_list){0};
    if (rpc_begin(&call, link, "ListResults", &request, clock_after(MINUTES(10)), err) < 0 ||
        file_list_receive(&call, &node->pool, &listed, &haul->summary, err) < 0 ||
        fetch_check_listed(&fetch->request->paths, &listed, err) < 0)
        return -1;
    file_list_sort(&listed);
    haul->listed = listed; /* a refused list must not claim names from the other nodes */
    return rpc_finish(&call, err);
}

static int list_node(struct node *node, void *context, struct dt_err *err)
{
    return node_try(node, list_once, context, err) < 0 ? dt_wrap(err, "listing results") : 0;
}

/* Makes folders and links, and picks the files that are not here already. */
static int choose_wanted(struct fetch *fetch, struct file_sink *sink, const struct file_list *files,
                         struct file_list *wanted, struct dt_err *err)
{
    for (size_t i = 0; i < files->count; i++) {
        Dt__File *file = files->files[i];
        struct stat here;
        file->hash.len = 0;
        if (file->kind != DT__FILE_KIND__FILE_REGULAR) {
            if (file_sink_make(sink, file, err) < 0)
                return -1;
            continue;
        }
        if (fstatat(fetch->root_fd, path_join(sink->pool, sink->prefix, file->path), &here,
                    AT_SYMLINK_NOFOLLOW) == 0 &&
            file_matches(file, &here))
            continue;
        if (fetch->repeats_now &&
            fstatat(fetch->root_fd, file->path, &here, AT_SYMLINK_NOFOLLOW) == 0 &&
            (uint64_t)here.st_size == file->size &&
            file_hash(sink->pool, fetch->root_fd, file->path, &(struct life_sign){0}, &file->hash,
                      err) < 0)
            return -1;
        file_list_add(sink->pool, wanted, file);
    }
    return 0;
}

static int read_once(struct node *node, struct link *link, void *context, struct dt_err *err)
{
    struct fetch *fetch = context;
    struct haul *haul = haul_of(fetch, node);
    struct file_sink sink = {
        .root_fd = fetch->root_fd,
        .prefix = fetch->repeats_now || haul->apart ? haul->own_folder : "",
        .untrusted = true,
        .durable = true,
        .meter = {progress_advance, &fetch->progress},
        .pool = &node->pool,
    };
    struct file_list wanted = {0};
    AUTO(rpc_call_free) struct rpc_call call = {0};
    if (choose_wanted(fetch, &sink, fetch->repeats_now ? &haul->repeats : &haul->firsts, &wanted,
                      err) < 0 ||
        rpc_begin(&call, link, "ReadFiles", NULL, NEVER, err) < 0 ||
        file_list_send(&call, &wanted, NULL, err) < 0 ||
        file_receive_all(&call, &sink, &wanted, err) < 0)
        return -1;
    strings_add_all(&node->pool, &haul->notes, sink.notes.items, sink.notes.count);
    return rpc_finish(&call, err);
}

static int read_node(struct node *node, void *context, struct dt_err *err)
{
    if (node->failed)
        return -1;
    return node_try(node, read_once, context, err) < 0 ? dt_wrap(err, "fetching") : 0;
}

static int confirm_node(struct node *node, void *context, struct dt_err *err)
{
    if (node->failed)
        return -1;
    Dt__ResultsReceipt receipt = DT__RESULTS_RECEIPT__INIT;
    receipt.listed_at = haul_of(context, node)->summary->listed_at;
    receipt.after_end = !node_has_active_job(node);
    return node_call(node, "ConfirmResults", &receipt, node->patience_ms, err) ? 0 : -1;
}

/* A log of only some nodes must not take the place of a fuller one. */
static const char *merged_log_name(struct pool *pool, struct nodes nodes)
{
    const Dt__JobStatus *job = nodes.items[0]->status->job;
    if (nodes.count >= (job->n_member_ids > 1 ? job->n_member_ids : job->cluster_size))
        return MERGED_LOG;
    uint32_t first = nodes.items[0]->machine.index,
             last = nodes.items[nodes.count - 1]->machine.index;
    return first == last ? pool_printf(pool, "node-%u.log", first)
                         : pool_printf(pool, "nodes-%u-to-%u.log", first, last);
}

static int save_merged_log(struct fetch *fetch, struct dt_err *err)
{
    struct nodes answering = {0};
    for (size_t i = 0; i < fetch->nodes.count; i++)
        if (!fetch->nodes.items[i]->failed)
            nodes_add(fetch->pool, &answering, fetch->nodes.items[i]);
    struct cluster_jobs jobs = jobs_gather(fetch->pool, answering);
    if (answering.count == 0 || jobs.count == 0)
        return 0;
    for (size_t i = 0; i < jobs.count; i++)
        jobs.items[i].is_partial = fetch->request->is_partial;
    const char *name = merged_log_name(fetch->pool, answering);
    if (fetch_brings_file(fetch, name))
        name = pool_printf(fetch->pool, "dtrain-%s", name);
    /* An earlier run's account of itself would be taken for this one's. */
    if (output_folder_vacate(&fetch->output, name, err) < 0 ||
        (!fetch_brings_file(fetch, RUN_INFO_FOLDER) &&
         output_folder_displace(&fetch->output, RUN_INFO_FOLDER, err) < 0))
        return -1;
    int fd = openat(fetch->root_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "w");
    if (!file)
        return dt_fail_errno(err, "cannot write %s", name);
    struct printer *printer = printer_new(
        (struct printer_settings){.output = file, .notes = file, .name_nodes = jobs.count > 1});
    log_feed_run(jobs, &(Dt__LogRequest)DT__LOG_REQUEST__INIT, NEVER, printer, err);
    bool written = printer_close(printer);
    int result = fclose(file) == 0 && written ? 0 : dt_fail_errno(err, "cannot write %s", name);
    output_folder_claim(&fetch->output, name);
    return result;
}

static void tell_what_stays(const struct fetch *fetch)
{
    struct strings left_out = {0};
    for (const struct haul *haul = fetch->hauls; haul < fetch->hauls + fetch->nodes.count; haul++) {
        for (size_t i = 0; i < haul->notes.count; i++)
            say_warning("node %u: %s", haul->node->machine.index, haul->notes.items[i]);
        for (size_t i = 0; haul->summary && i < haul->summary->n_left_out; i++)
            if (left_out.count < 100 && !strings_contain(&left_out, haul->summary->left_out[i]))
                strings_add(fetch->pool, &left_out, haul->summary->left_out[i]);
    }
    if (left_out.count)
        say("not fetched unless named: %s", strings_join(fetch->pool, &left_out, ", "));
}

/* The first path that was asked for and that no node has. */
static const char *find_missing(const struct fetch *fetch)
{
    const Dt__ResultsSummary *first = fetch->hauls[0].summary;
    for (size_t i = 0; first && i < first->n_missing; i++) {
        bool everywhere = true;
        for (size_t n = 1; n < fetch->nodes.count; n++) {
            const Dt__ResultsSummary *other = fetch->hauls[n].summary;
            everywhere = everywhere && other &&
                         strings_contain(&(struct strings){other->missing, other->n_missing},
                                         first->missing[i]);
        }
        if (everywhere)
            return first->missing[i];
    }
    return NULL;
}

/* Readies the name of each file that may come, or with `has_come` records what is there now. */
static int place_files(struct fetch *fetch, bool has_come, struct dt_err *err)
{
    for (struct haul *haul = fetch->hauls; haul < fetch->hauls + fetch->nodes.count; haul++) {
        haul->has_places |= !haul->node->failed;
        for (size_t i = 0; i < haul_count(haul) && haul->has_places; i++) {
            AUTO(pool_free) struct pool pool = {0};
            const char *path;
            const Dt__File *file = haul_file(haul, i, &pool, &path);
            if (!has_come && output_folder_expect(&fetch->output, path, file, err) < 0)
                return -1;
            if (has_come && file->kind != DT__FILE_KIND__FILE_FOLDER)
                output_folder_claim(&fetch->output, path);
        }
    }
    output_folder_flush(&fetch->output);
    return 0;
}

static int open_root(const char *folder, struct dt_err *err)
{
    if (output_folder_make(folder, err) < 0)
        return -1;
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? dt_fail_errno(err, "cannot open %s", folder) : fd;
}

static void copy_files(struct fetch *fetch, uint64_t bytes)
{
    progress_begin(&fetch->progress, "fetching");
    progress_expect(&fetch->progress, bytes);
    nodes_each(fetch->nodes, read_node, fetch);
    fetch->repeats_now = true;
    nodes_each(fetch->nodes, read_node, fetch);
    progress_end(&fetch->progress);
    tell_what_stays(fetch);
}

/* A job that replaced another shares its run, and so its files. */
static const char *owner_of_files(const struct fetch *fetch, const char *run)
{
    const Dt__JobStatus *job = fetch->nodes.items[0]->status->job;
    return job && *job->run_id ? job->run_id : run;
}

static int copy_results(struct fetch *fetch, uint64_t bytes, struct dt_err *err)
{
    int result = place_files(fetch, false, err);
    if (result == 0) {
        copy_files(fetch, bytes);
        result = place_files(fetch, true, err) < 0 ? -1 : save_merged_log(fetch, err);
    }
    output_folder_flush(&fetch->output);
    if (result == 0)
        nodes_each(fetch->nodes, confirm_node, fetch);
    return result;
}

static const char *run_name(struct pool *pool, const struct node *node)
{
    const Dt__JobStatus *job = node->status->job;
    if (job && text_is_name(job->id, 64))
        return job->id;
    return pool_printf(pool, "%s-%s", node->machine.cluster, node_id(node));
}

/* Where the ended job's results were all fetched to, if they are still there and unchanged. */
static const char *already_held_in(const struct fetch *fetch, const char *run)
{
    for (const struct haul *haul = fetch->hauls; haul < fetch->hauls + fetch->nodes.count; haul++)
        if (haul->node->failed || !haul->summary->all_held)
            return NULL;
    struct strings fetches = home_list_load(fetch->pool, COMPLETE_FETCHES);
    for (size_t i = fetches.count; i-- > 0;) {
        const char *folder = text_after(fetches.items[i], pool_printf(fetch->pool, "%s ", run));
        if (folder && file_exists(folder))
            return folder;
    }
    return NULL;
}

static void remember_if_complete(const struct fetch *fetch, const char *run, const char *folder)
{
    for (size_t i = 0; i < fetch->nodes.count; i++)
        if (fetch->nodes.items[i]->failed || node_has_active_job(fetch->nodes.items[i]))
            return;
    if (fetch->request->paths.count == 0)
        home_list_add(COMPLETE_FETCHES,
                      pool_printf(fetch->pool, "%s %s", run, path_absolute(fetch->pool, folder)));
}

/* Returns whether any node answered. */
static bool list_all(struct fetch *fetch, bool several_nodes)
{
    fetch->hauls = POOL_NEW(fetch->pool, struct haul, fetch->nodes.count);
    for (size_t i = 0; i < fetch->nodes.count; i++)
        fetch->hauls[i].node = fetch->nodes.items[i];
    size_t failures = nodes_each(fetch->nodes, list_node, fetch);
    const char *missing = fetch->request->paths.count ? NULL : find_missing(fetch);
    if (missing) { /* a slip in --results must not cost the results */
        say_warning("no node has the result %s, so all that the job wrote is fetched", missing);
        fetch->all_written = true;
        failures = nodes_each(fetch->nodes, list_node, fetch);
    }
    for (size_t i = 0; i < fetch->nodes.count; i++) {
        struct haul *haul = &fetch->hauls[i];
        haul->own_folder = pool_printf(fetch->pool, "node-%u", haul->node->machine.index);
        haul->apart = fetch_goes_apart(fetch, i, several_nodes);
    }
    fetch_name_folders_by_rank(fetch);
    return failures < fetch->nodes.count;
}

static int fetch_one_job(struct fetch *fetch, const char *run, struct fetched *fetched,
                         struct dt_err *err)
{
    struct pool *pool = fetch->pool;
    const struct fetch_request *request = fetch->request;
    const char *folder =
        request->unless_held && !request->destination ? already_held_in(fetch, run) : NULL;
    if (folder) {
        say("the results were fetched already, into %s", folder);
        tell_what_stays(fetch);
        return 0;
    }
    size_t files = 0;
    uint64_t bytes = fetch_divide_names(fetch, &files);
    if (files == 0 && (request->paths.count || !fetch->nodes.items[0]->status->job))
        return 0;

    folder = request->destination ? request->destination : path_join(pool, RESULTS_FOLDER, run);
    AUTO(io_close) int root_fd = fetch->root_fd = open_root(folder, err);
    bool is_named = request->paths.count; /* then the user has said what is to be replaced */
    if (root_fd < 0 || (!is_named && output_folder_open(&fetch->output, pool, folder,
                                                        owner_of_files(fetch, run), err) < 0))
        return -1;
    if (!is_named && fetch_check_room(fetch, err) < 0) {
        fetched->is_too_large = true;
        return -1;
    }
    say("fetching %zu file%s, %s, into %s", files, text_plural(files), format_size(bytes).text,
        folder);
    if (!strings_contain(&fetched->folders, folder))
        strings_add(pool, &fetched->folders, folder);
    fetched->files += files;
    fetched->bytes += bytes;
    if (is_named)
        copy_files(fetch, bytes);
    else if (copy_results(fetch, bytes, err) < 0)
        return -1;
    remember_if_complete(fetch, run, folder);
    return 0;
}

int fetch_results(struct pool *pool, struct nodes nodes, const struct fetch_request *request,
                  struct fetched *fetched, struct dt_err *err)
{
    struct strings runs_done = {0};
    for (size_t first = 0; first < nodes.count; first++) {
        const char *run = nodes.items[first]->status ? run_name(pool, nodes.items[first]) : NULL;
        if (!run || strings_contain(&runs_done, run))
            continue;
        strings_add(pool, &runs_done, run);
        struct fetch fetch = {.pool = pool, .request = request};
        for (size_t i = first; i < nodes.count; i++)
            if (nodes.items[i]->status && text_equal(run_name(pool, nodes.items[i]), run))
                nodes_add(pool, &fetch.nodes, nodes.items[i]);
        fetch_sort_by_precedence(fetch.nodes);
        if (list_all(&fetch, nodes.count > 1) && fetch_one_job(&fetch, run, fetched, err) < 0)
            return -1;
    }
    return 0;
}

void fetch_before_teardown(struct pool *pool, struct nodes nodes, struct fetch_request request,
                           struct fetched *fetched)
{
    jobs_stop(nodes, -1);
    request.unless_held = true;
    struct dt_err err;
    struct nodes stopped = {0};
    for (size_t i = 0; i < nodes.count; i++)
        if (!nodes.items[i]->failed)
            nodes_add(pool, &stopped, nodes.items[i]);
    bool complete = fetch_results(pool, stopped, &request, fetched, &err) == 0;
    for (size_t i = 0; i < stopped.count && !complete; i++) {
        stopped.items[i]->failed = true;
        stopped.items[i]->err = err;
    }
}
