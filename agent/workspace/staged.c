#include "agent/workspace/staged.h"

#include <stdlib.h>

#include "lib/files/file_list.h"

enum {
    STAMP_LIMIT = 2 * FILE_COUNT_LIMIT
};

static char *stamps_path(struct pool *pool, const struct workspace *workspace)
{
    return path_join(pool, path_parent(pool, workspace->record_path), "staged");
}

static int compare_stamps(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static uint64_t stamp_of(const struct stat *info)
{
    Dt__File file;
    file_describe(&file, info);
    return file.stamp;
}

/* With none, staged files count as results, which costs traffic and loses nothing. */
const Dt__StoredStamps *staged_files_load(const struct workspace *workspace, struct pool *pool)
{
    const Dt__StoredStamps *stored = message_load(
        pool, &dt__stored_stamps__descriptor, stamps_path(pool, workspace), &(struct dt_err){0});
    return stored ? stored : NEW_MESSAGE(pool, stored_stamps);
}

bool staged_files_contain(const Dt__StoredStamps *staged, const struct stat *info)
{
    return staged->n_stamps && bsearch(&(uint64_t){stamp_of(info)}, staged->stamps,
                                       staged->n_stamps, sizeof(uint64_t), compare_stamps);
}

void staged_files_add(struct workspace *workspace, const char *folder, const Dt__DataSet *set)
{
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err err;
    const char *path = stamps_path(&pool, workspace);
    const Dt__StoredStamps *before =
        message_load(&pool, &dt__stored_stamps__descriptor, path, &err);
    if (!before && err.code != DT_ENOTFOUND && file_keep_unreadable(path, &err) < 0)
        return;
    before = before ? before : NEW_MESSAGE(&pool, stored_stamps);
    Dt__StoredStamps all = DT__STORED_STAMPS__INIT;
    for (size_t i = 0; i < set->n_objects; i++) {
        AUTO(pool_free) struct pool scratch = {0};
        struct stat info;
        if (lstat(path_join(&scratch, folder, set->objects[i]->path), &info) == 0 &&
            !staged_files_contain(before, &info))
            POOL_APPEND(&pool, all.stamps, all.n_stamps, stamp_of(&info));
    }
    if (!all.n_stamps)
        return;
    for (size_t i = 0; i < before->n_stamps && all.n_stamps < STAMP_LIMIT; i++)
        POOL_APPEND(&pool, all.stamps, all.n_stamps, before->stamps[i]);
    qsort(all.stamps, all.n_stamps, sizeof(uint64_t), compare_stamps);
    if (message_save(path, &all, SURVIVES_CRASH, &err) < 0)
        dt_err_print("dtrain-agent", &err);
}
