#include "agent/run/outputs.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "agent/platforms/opctl.h"
#include "agent/workspace/results.h"
#include "agent/workspace/scope.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/io.h"
#include "common/text.h"
#include "lib/job/job_state.h"

#define BESIDE_SYNCED "workspace" /* the synced folder's files are at the top, as ads has them */

#define LOG_FOLDER "journal" /* in the state folder */

struct search {
    struct scope scope;
    struct strings passed_over; /* real folders */
    dev_t root_device;
};

/* A mounted bucket or file server outlives the container, and may be huge. */
static bool is_remote(const struct search *search, const char *real, const struct stat *info)
{
    struct statfs about;
    return info->st_dev != search->root_device && statfs(real, &about) == 0 &&
           (about.f_type == FUSE_SUPER_MAGIC || about.f_type == NFS_SUPER_MAGIC);
}

static int choose_outside(void *context, const char *path, const struct stat *info,
                          struct dt_err *err)
{
    (void)err;
    const struct search *search = context;
    AUTO(pool_free) struct pool pool = {0};
    const char *real = pool_printf(&pool, "/%s", path),
               *name = path_join(&pool, OUTSIDE_FOLDER, path);
    if (!*path)
        return WALK_ENTER;
    if (!S_ISDIR(info->st_mode))
        return S_ISREG(info->st_mode) && scope_takes_file(&search->scope, name, info) ? WALK_TAKE
                                                                                      : WALK_SKIP;
    bool is_entered = !strings_contain(&search->passed_over, real) &&
                      !is_remote(search, real, info) && scope_enters_folder(name, real) &&
                      access(real, R_OK | X_OK) == 0;
    return is_entered ? WALK_ENTER : WALK_SKIP;
}

/* Adds what the walk finds below `folder`, under the name `as`. */
static int add_walked(struct pool *pool, const char *folder, struct walk walk, const char *as,
                      struct file_list *list, struct dt_err *err)
{
    AUTO(io_close) int fd = walk.root_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    size_t first = list->count;
    if (fd < 0)
        return dt_fail_errno(err, "cannot open %s", folder);
    if (file_list_walk(pool, &walk, "", list, err) < 0)
        return -1;
    for (size_t i = first; i < list->count; i++) {
        list->files[i]->origin = path_join(pool, folder, list->files[i]->path);
        list->files[i]->path = path_join(pool, as, list->files[i]->path);
    }
    return 0;
}

static int add_outside(const struct run_flags *flags, struct workspace *workspace,
                       const char *synced, struct pool *pool, struct file_list *list,
                       struct dt_err *err)
{
    struct search search = {.scope = scope_of_workspace(pool, workspace, false)};
    struct stat root;
    search.scope.since = search.scope.record->results_since;
    search.scope.is_for_results = true;
    search.root_device = stat("/", &root) == 0 ? root.st_dev : 0;
    const char *bucket = path_real(pool, flags->results_to);
    STRINGS_ADD(pool, &search.passed_over, search.scope.roots[0].real, search.scope.state_folder,
                bucket ? bucket : "", synced ? synced : "");
    return add_walked(pool, "/", (struct walk){.choose = choose_outside, .context = &search},
                      OUTSIDE_FOLDER, list, err);
}

static int add_workspace(struct service *service, const char *synced, struct pool *pool,
                         struct file_list *list, struct strings *left_out, struct dt_err *err)
{
    struct workspace *workspace = &service->node.workspace;
    Dt__JobState state = job_state(service->job);
    struct results_query query =
        results_query_for(job_spec(service->job), state == DT__JOB_STATE__JOB_SUCCEEDED);
    Dt__ResultsSummary *summary = NEW_MESSAGE(pool, results_summary);
    struct checkpoints *checkpoints = job_checkpoints(service->job);
    struct file_list found = {0};
    if (text_equal(workspace->path, "/")) /* an image with no WORKDIR: all is outside */
        query.others = NO_OTHERS;
    if (results_list(workspace, &query, pool, &found, summary, err) < 0)
        return -1;
    if (checkpoints && job_state_is_final(state) &&
        checkpoints_sift_results(checkpoints, pool, &found, err) < 0)
        agent_say("the results may have outdated copies among them: %s", err->msg);
    strings_add_all(pool, left_out, summary->left_out, summary->n_left_out);
    for (size_t i = 0; i < found.count; i++) {
        Dt__File *file = found.files[i];
        if (!*file->origin)
            file->origin = path_join(pool, workspace->path, file->path);
        file->path = path_join(pool, synced ? BESIDE_SYNCED : "", file->path);
        if (!synced || !path_below(synced, file->origin))
            file_list_add(pool, list, file);
    }
    return 0;
}

void outputs_add_to_log(const struct run_flags *flags, const struct local_node *node, int64_t rank,
                        const struct buf *lines)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *folder = path_join(&pool, node->state_folder, LOG_FOLDER);
    if (!flags->results_log || !lines->len || folder_make(folder, 0700, &(struct dt_err){0}) < 0)
        return;
    const char *path = pool_printf(&pool, "%s/dtrain-node-%lld.log", folder, (long long)rank);
    AUTO(io_close) int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (fd >= 0)
        io_write_all(fd, lines->data, lines->len, NEVER);
}

int outputs_list(const struct run_flags *flags, struct service *service, struct pool *pool,
                 struct file_list *list, struct strings *left_out, struct dt_err *err)
{
    const char *synced = flags->opctl ? path_real(pool, env_own(OPCTL_SYNC_VARIABLE)) : NULL;
    bool looks_outside = flags->results_anywhere && !flags->settings.results.count;
    struct file_list all = {0};
    const char *logs = path_join(pool, service->node.state_folder, LOG_FOLDER);
    if ((file_exists(logs) && add_walked(pool, logs, (struct walk){0}, "", &all, err) < 0) ||
        (synced && add_walked(pool, synced, (struct walk){0}, "", &all, err) < 0) ||
        add_workspace(service, synced, pool, &all, left_out, err) < 0 ||
        (looks_outside &&
         add_outside(flags, &service->node.workspace, synced, pool, &all, err) < 0))
        return -1;
    for (size_t i = 0; i < all.count; i++) {
        Dt__File *file = all.files[i];
        struct stat info;
        if (stat(file->origin, &info) == 0 && S_ISREG(info.st_mode)) {
            file_describe(file, &info); /* a link to a file becomes that file */
            file_list_add(pool, list, file);
        } else if (file->kind == DT__FILE_KIND__FILE_LINK) {
            strings_add(pool, left_out, pool_printf(pool, "%s (a link to no file)", file->path));
        }
    }
    file_list_sort(list);
    return 0;
}
