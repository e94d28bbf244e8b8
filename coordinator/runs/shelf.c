/* What outlasts a run's place in its cluster: its accounts and logs, and the means to resume it. */
#include "coordinator/runs/run.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "common/io.h"
#include "common/text.h"
#include "coordinator/runs/record.h"
#include "coordinator/ui/say.h"

/* A cache's contents never change, so they can be shared. */
int checkpoint_cache_share(const char *from, const char *to, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(io_close) int fd = open(from, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct file_list files = {0};
    if (fd < 0)
        return errno == ENOENT ? 0 : dt_fail_errno(err, "cannot open %s", from);
    if (file_list_walk(&pool, &(struct walk){.root_fd = fd}, "", &files, err) < 0 ||
        folder_make(to, 0700, err) < 0)
        return -1;
    for (size_t i = 0; i < files.count; i++) {
        const char *name = files.files[i]->path, *path = path_join(&pool, to, name);
        bool is_folder = files.files[i]->kind == DT__FILE_KIND__FILE_FOLDER;
        if ((is_folder ? mkdir(path, 0700) : linkat(fd, name, AT_FDCWD, path, 0)) < 0 &&
            errno != EEXIST)
            return dt_fail_errno(err, "cannot make %s", path);
    }
    return 0;
}

static void move_to_shelf(const struct run *run, const char *name)
{
    const char *from = run_path(run->pool, run, name), *to = record_path(run->pool, run->id, name);
    if (file_exists(from) && (path_remove(to, &(struct dt_err){0}) < 0 || rename(from, to) < 0))
        say_warning("cannot keep %s", from);
}

static void drop_means_to_resume(struct pool *pool, const Dt__StoredRun *record)
{
    for (; record; record = record_load(pool, record->resumes)) {
        path_remove(record_path(pool, record->id, RUN_CODE), &(struct dt_err){0});
        path_remove(record_path(pool, record->id, RUN_CHECKPOINT_CACHE), &(struct dt_err){0});
    }
}

void run_keep_for_resuming(const struct run *run)
{
    struct pool *pool = run->pool;
    const Dt__StoredRun *record = record_load(pool, run->id);
    const Dt__JobStatus *outcome = run_load_outcome(run);
    const char *cache = run_path(pool, run, RUN_CHECKPOINT_CACHE);
    const char *kept = record_path(pool, run->id, RUN_CHECKPOINT_CACHE);
    struct dt_err err;
    if (!record)
        return;
    if (outcome && outcome->state == DT__JOB_STATE__JOB_SUCCEEDED) {
        drop_means_to_resume(pool, record);
        return;
    }
    move_to_shelf(run, RUN_CODE);
    if (file_exists(cache) &&
        (path_remove(kept, &err) < 0 || checkpoint_cache_share(cache, kept, &err) < 0))
        say_warning("`dtrain resume` will lack this run's save: %s", err.msg);
}

void run_shelve(const struct run *run)
{
    if (!record_load(run->pool, run->id))
        return;
    if (!run->is_finished)
        run_keep_for_resuming(run);
    const char *const names[] = {RUN_LEDGER, RUN_LOGS, RUN_OUTCOME, RUN_STATUS, RUN_CURVES};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        move_to_shelf(run, names[i]);
}

struct run run_of_record(struct pool *pool, const Dt__StoredRun *record)
{
    struct run run;
    if (run_load(pool, record->cluster, &run, &(struct dt_err){0}) == 0 &&
        text_equal(run.id, record->id))
        return run;
    return (struct run){pool,           record->cluster,
                        record->id,     record_path(pool, record->id, ""),
                        record->folder, .is_finished = true};
}
