#include "agent/workspace/workspace.h"

#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "agent/workspace/claim.h"
#include "common/clock.h"
#include "common/env.h"

#define CLOCK_TICK_LIMIT_MS 50

enum {
    SETUP_SPAN_LIMIT = 64,
    BULK_LIMIT = 256
};

static int64_t touch(const char *path)
{
    struct stat info;
    utimensat(AT_FDCWD, path, NULL, 0);
    return stat(path, &info) == 0 ? stat_changed_ns(&info) : 0;
}

int64_t workspace_now(const struct workspace *workspace)
{
    int64_t before = touch(workspace->path), now;
    int64_t deadline = clock_after(CLOCK_TICK_LIMIT_MS);
    while ((now = touch(workspace->path)) == before && clock_left(deadline))
        clock_sleep(1);
    return now;
}

int64_t file_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* If this fails, a restarted agent at worst repeats a setup or offers more files as results. */
static void save(struct workspace *workspace)
{
    struct dt_err err;
    if (message_save(workspace->record_path, workspace->record, SURVIVES_CRASH, &err) < 0)
        dt_err_print("dtrain-agent", &err);
}

static const char *default_path(struct pool *pool)
{
    mkdir("/workspace", 0755);
    if (access("/workspace/.", W_OK) == 0 || !env_own("HOME"))
        return "/workspace";
    return path_join(pool, env_own("HOME"), "workspace");
}

int workspace_init(struct workspace *workspace, const char *path, const char *state_folder,
                   struct dt_err *err)
{
    *workspace = (struct workspace){0};
    struct pool *pool = &workspace->pool;
    monitor_init(&workspace->lock);
    if (!path && claim_cluster(pool, state_folder) &&
        !(path = claim_workspace(pool, default_path(pool), state_folder, err)))
        return -1;
    workspace->path = path_absolute(pool, path ? path : default_path(pool));
    workspace->record_path = path_join(pool, state_folder, "workspace");
    workspace->code_list_path = path_join(pool, state_folder, "code");
    workspace->erased_path = path_join(pool, state_folder, "setup-erased");
    if (folder_make(workspace->path, 0777, err) < 0)
        return -1;
    workspace->record =
        message_load(pool, &dt__stored_workspace__descriptor, workspace->record_path, err);
    if (workspace->record)
        return 0;
    if (err->code != DT_ENOTFOUND && err->code != DT_EPROTO)
        return -1;
    workspace->record = NEW_MESSAGE(pool, stored_workspace);
    if (err->code == DT_ENOTFOUND) /* if it was damaged, any file may be a result */
        workspace->record->results_since = workspace_now(workspace);
    save(workspace);
    return 0;
}

int workspace_open(struct workspace *workspace, struct dt_err *err)
{
    if (file_is_absent(workspace->path)) {
        workspace_begin_setup(workspace); /* what it installed went with the folder */
        if (folder_make(workspace->path, 0777, err) < 0)
            return -1;
    }
    int fd = open(workspace->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 ? dt_fail_errno(err, "cannot open %s", workspace->path) : fd;
}

Dt__StoredWorkspace *workspace_record(struct workspace *workspace, struct pool *pool)
{
    HOLD(&workspace->lock);
    return message_copy(pool, workspace->record);
}

void workspace_begin_job(struct workspace *workspace)
{
    int64_t now = workspace_now(workspace);
    HOLD(&workspace->lock);
    Dt__StoredWorkspace *record = workspace->record;
    record->results_since = MAX(record->results_since, record->held_until);
    record->has_had_job = record->job_began != 0;
    record->job_began = now;
    save(workspace);
}

void workspace_count_results_from(struct workspace *workspace, int64_t time)
{
    HOLD(&workspace->lock);
    workspace->record->results_since = MIN(workspace->record->results_since, time);
}

void workspace_add_bulk(struct workspace *workspace, const Dt__Bulk *bulk)
{
    HOLD(&workspace->lock);
    Dt__StoredWorkspace *record = workspace->record;
    size_t kept = MIN(record->n_bulk, BULK_LIMIT - 1);
    Dt__Bulk **all = POOL_NEW(&workspace->pool, Dt__Bulk *, kept + 1);
    all[0] = message_copy(&workspace->pool, bulk);
    for (size_t i = 0; i < kept; i++)
        all[i + 1] = record->bulk[i];
    record->bulk = all;
    record->n_bulk = kept + 1;
    save(workspace);
}

void workspace_confirm_results(struct workspace *workspace, int64_t listed_at)
{
    HOLD(&workspace->lock);
    workspace->record->held_until = MAX(workspace->record->held_until, listed_at);
    save(workspace);
}

bool workspace_has_lost_setup(const struct workspace *workspace)
{
    return file_exists(workspace->erased_path);
}

bool workspace_has_setup(struct workspace *workspace, ProtobufCBinaryData hash)
{
    if (workspace_has_lost_setup(workspace))
        return false;
    HOLD(&workspace->lock);
    ProtobufCBinaryData done = workspace->record->setup_hash;
    return hash.len && hash.len == done.len && memcmp(hash.data, done.data, hash.len) == 0;
}

void workspace_begin_setup(struct workspace *workspace)
{
    HOLD(&workspace->lock);
    workspace->record->setup_hash.len = 0;
    save(workspace);
}

void workspace_end_setup(struct workspace *workspace, int64_t began_at, ProtobufCBinaryData hash)
{
    int64_t ended_at = workspace_now(workspace);
    HOLD(&workspace->lock);
    Dt__StoredWorkspace *record = workspace->record;
    size_t kept = MIN(record->n_setup_spans, 2 * (size_t)(SETUP_SPAN_LIMIT - 1));
    int64_t *spans = POOL_NEW(&workspace->pool, int64_t, kept + 2);
    for (size_t i = 0; i < kept; i++)
        spans[i + 2] = record->setup_spans[i];
    spans[0] = began_at;
    spans[1] = ended_at;
    record->setup_spans = spans;
    record->n_setup_spans = kept + 2;
    record->setup_hash =
        (ProtobufCBinaryData){hash.len, pool_copy(&workspace->pool, hash.data, hash.len)};
    save(workspace);
    unlink(workspace->erased_path);
}
