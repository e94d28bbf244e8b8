#include "agent/workspace/code.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "common/io.h"
#include "common/text.h"
#include "lib/files/file_receive.h"

enum {
    MOST_NAMED = 10
};

struct file_list code_last_pushed(const struct workspace *workspace, struct pool *pool)
{
    struct dt_err ignored; /* a file that is not known to be code is kept as a result */
    Dt__StoredCode *stored =
        message_load(pool, &dt__stored_code__descriptor, workspace->code_list_path, &ignored);
    return stored ? (struct file_list){stored->files, stored->n_files} : (struct file_list){0};
}

/* Removes only what an earlier push brought and nobody has changed since. */
static void remove_stale(int root_fd, const struct file_list *before, const struct file_list *now)
{
    for (size_t i = before->count; i-- > 0;) {
        const Dt__File *old = before->files[i], *successor = file_list_find(now, old->path);
        struct stat info;
        if ((!successor || successor->kind != old->kind) &&
            fstatat(root_fd, old->path, &info, AT_SYMLINK_NOFOLLOW) == 0 &&
            file_matches(old, &info))
            unlinkat(root_fd, old->path, S_ISDIR(info.st_mode) ? AT_REMOVEDIR : 0);
    }
}

/* A job may have rewritten a file of the code, as when it fine-tunes a model in place, or made one
 * whose name the code now has. `before` is NULL for that, and if the last push is not known. */
static bool is_unfetched_result(const Dt__StoredWorkspace *record, const Dt__File *before,
                                const Dt__File *file, const struct stat *info)
{
    bool is_code = (before && file_matches(before, info)) || file_matches(file, info);
    bool may_be_a_jobs = before || record->job_began;
    return S_ISREG(info->st_mode) && !is_code && may_be_a_jobs &&
           stat_changed_ns(info) >= MAX(record->job_began, record->held_until);
}

/* Sets `*kept` to its new name, or to NULL. */
static int set_aside_if_result(struct pool *pool, int root_fd, const Dt__StoredWorkspace *record,
                               const Dt__File *before, const Dt__File *file, char **kept,
                               struct dt_err *err)
{
    struct stat info;
    *kept = NULL;
    if (fstatat(root_fd, file->path, &info, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT || errno == ENOTDIR
                   ? 0
                   : dt_fail_errno(err, "cannot look at %s", file->path);
    if (!is_unfetched_result(record, before, file, &info))
        return 0;
    *kept = pool_printf(pool, "%s.changed-%s", file->path, text_random_hex(pool, 2));
    if (renameat(root_fd, file->path, root_fd, *kept) < 0)
        return dt_fail_errno(err, "cannot set aside %s, which a job has changed", file->path);
    return 0;
}

/* A file that may differ is wanted. If its size is right we give our hash, and the sender can
 * then spare the contents. */
static int consider(struct file_sink *sink, Dt__File *file, const Dt__File *before,
                    struct life_sign *sign, struct file_list *wanted, struct dt_err *err)
{
    struct stat info;
    bool present = fstatat(sink->root_fd, file->path, &info, AT_SYMLINK_NOFOLLOW) == 0;
    if (present && before && before->stamp == file->stamp && before->size == file->size &&
        file_matches(before, &info) && (info.st_mode & 0777) == file->mode) {
        file->modified_ns = before->modified_ns; /* which may be the time of its arrival */
        return 0;
    }
    if (file->kind != DT__FILE_KIND__FILE_REGULAR)
        return file_sink_make(sink, file, err);
    Dt__File *request = NEW_MESSAGE(sink->pool, file);
    request->path = file->path;
    request->size = file->size;
    file_list_add(sink->pool, wanted, request);
    if (present && S_ISREG(info.st_mode) && (uint64_t)info.st_size == file->size)
        return file_hash(sink->pool, sink->root_fd, file->path, sign, &request->hash, err);
    return 0;
}

/* Files that the user may have added or edited, each with the inode that is about to be replaced.
 */
struct edits {
    struct edit {
        Dt__File *file;
        ino_t inode;
    } * items;
    size_t count;
};

/* Putting back what a job has changed or deleted is no edit. */
static struct edits find_edits(struct pool *pool, int root_fd, const struct file_list *before,
                               const struct file_list *code, const struct file_list *wanted)
{
    struct edits edits = {0};
    for (size_t i = 0; before->count && i < wanted->count; i++) {
        const char *path = wanted->files[i]->path;
        const Dt__File *earlier = file_list_find(before, path);
        struct stat info;
        bool is_present = fstatat(root_fd, path, &info, AT_SYMLINK_NOFOLLOW) == 0;
        if (earlier ? is_present && file_matches(earlier, &info) : !is_present)
            POOL_APPEND(pool, edits.items, edits.count,
                        ((struct edit){file_list_find(code, path), is_present ? info.st_ino : 0}));
    }
    return edits;
}

/* An edit's time on the laptop may be before the last build here, and `make` would then pass over
 * it. All get one time, so that none is older than another. */
static void date_as_new(int root_fd, struct edits edits)
{
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {.tv_nsec = UTIME_NOW}};
    for (size_t i = 0; i < edits.count; i++) {
        const struct edit *edit = &edits.items[i];
        const char *path = edit->file->path;
        struct stat info;
        bool was_written = fstatat(root_fd, path, &info, 0) == 0 && info.st_ino != edit->inode;
        if (!was_written || utimensat(root_fd, path, times, 0) < 0 ||
            fstatat(root_fd, path, &info, 0) < 0)
            continue;
        times[1] = info.st_mtim;
        edit->file->modified_ns = stat_modified_ns(&info);
    }
}

int code_receive(struct rpc_call *call, struct workspace *workspace, struct pool *pool,
                 struct dt_err *err)
{
    AUTO(io_close) int root_fd = workspace_open(workspace, err);
    struct file_list code = {0}, wanted = {0};
    if (root_fd < 0 || file_list_receive(call, pool, &code, NULL, err) < 0)
        return -1;
    file_list_sort(&code);
    struct file_list before = code_last_pushed(workspace, pool);
    remove_stale(root_fd, &before, &code);

    struct file_sink sink = {.root_fd = root_fd, .prefix = "", .pool = pool};
    struct life_sign sign = {.call = call};
    const Dt__StoredWorkspace *record = workspace_record(workspace, pool);
    Dt__ResultsSummary summary = DT__RESULTS_SUMMARY__INIT;
    for (size_t i = 0; i < code.count; i++) {
        const Dt__File *earlier = file_list_find(&before, code.files[i]->path);
        char *kept;
        if (set_aside_if_result(pool, root_fd, record, earlier, code.files[i], &kept, err) < 0)
            return -1;
        if (kept && summary.n_left_out < MOST_NAMED)
            POOL_APPEND(pool, summary.left_out, summary.n_left_out, kept);
        if (consider(&sink, code.files[i], earlier, &sign, &wanted, err) < 0 ||
            life_sign_show(&sign, err) < 0)
            return -1;
    }
    struct edits edits = find_edits(pool, root_fd, &before, &code, &wanted);
    if (file_list_send(call, &wanted, &summary, err) < 0 ||
        file_receive_all(call, &sink, &wanted, err) < 0)
        return -1;
    date_as_new(root_fd, edits);

    Dt__StoredCode stored = DT__STORED_CODE__INIT;
    stored.files = code.files;
    stored.n_files = code.count;
    return message_save(workspace->code_list_path, &stored, SURVIVES_CRASH, err);
}
