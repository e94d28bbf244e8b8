#include "agent/run/mirror.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"
#include "lib/files/file_receive.h"
#include "lib/job/results_store.h"

#define QUIET_MS SECONDS(1) /* a file that has just changed may be half written */
#define LOOK_MS 500
#define BLOCK_BYTES (4 * MIB)
#define ACCESS_HINT "let the job's own identity read and write that bucket"

enum {
    PAUSE_FOR_EACH_COPYING = 9, /* so that copying takes at most a tenth of the time */
    LAST_TRIES = 3,
    MOST_NAMED = 10
};

static int write_mark(const struct mirror *mirror, const char *suffix, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *path =
        pool_printf(&pool, "%s/%s%s", mirror->marks_folder, mirror->node_name, suffix);
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    return fd < 0 || close(fd) < 0 ? dt_fail_errno(err, "cannot write %s", path) : 0;
}

static void remove_marks(const struct mirror *mirror, const char *suffix)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings names = {0};
    folder_list(&pool, AT_FDCWD, mirror->marks_folder, &names, &(struct dt_err){0});
    for (size_t i = 0; i < names.count; i++)
        if (text_after(names.items[i], pool_printf(&pool, "%s%s", mirror->node_name, suffix)))
            unlink(path_join(&pool, mirror->marks_folder, names.items[i]));
}

int mirror_open(struct mirror *mirror, const struct run_flags *flags, const struct place *place,
                struct dt_err *err)
{
    struct pool *pool = flags->pool;
    if (!flags->results_to)
        return 0;
    /* Were it made here, the results would go to the container's own disk. */
    if (access(flags->results_to, F_OK) < 0) {
        dt_err_set_errno(err, "no bucket for the results is mounted at %s", flags->results_to);
        dt_err_hint(err, ACCESS_HINT);
        return -1;
    }
    const char *folder =
        path_join(pool, flags->results_to, flags->results_below ? flags->results_below : "");
    const char *name = pool_printf(pool, RESULTS_NODE_FOLDER "%lld", (long long)place->rank);
    *mirror = (struct mirror){flags, place, .files_folder = path_join(pool, folder, name),
                              path_join(pool, folder, RESULTS_MARKS_FOLDER), name};
    monitor_init(&mirror->lock);
    remove_marks(mirror, RESULTS_WHOLE_MARK); /* of an agent that was preempted */
    if (folder_make(mirror->marks_folder, 0777, err) == 0 &&
        write_mark(mirror, RESULTS_OPEN_MARK, err) == 0)
        return 0;
    dt_err_hint(err, ACCESS_HINT);
    return dt_wrap(err, "the results could not be kept");
}

static int pour(int from, int to)
{
    AUTO(buf_free) struct buf block = {0};
    for (ssize_t got; (got = read(from, buf_reserve(&block, BLOCK_BYTES), BLOCK_BYTES));)
        if (got < 0 || io_write_all(to, block.data, (size_t)got, NEVER) < 0)
            return -1;
    return fsync(to) < 0 && errno != EINVAL && errno != ENOSYS ? -1 : 0;
}

static int copy_bytes(int from, const char *path)
{
    int to = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (to >= 0 && pour(from, to) == 0)
        return close(to); /* which is when a mounted bucket may first refuse it */
    io_close(&to);
    return -1;
}

/* Returns 1 if the file has changed or gone meanwhile. Its last copy then stays. */
static int copy_file(const struct mirror *mirror, const Dt__File *file, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *path = path_join(&pool, mirror->files_folder, file->path),
               *folder = path_parent(&pool, path),
               *draft = path_join(&pool, folder, PARTIAL_FILE_PREFIX "copy");
    AUTO(io_close) int from = open(file->origin, O_RDONLY | O_CLOEXEC);
    struct stat info;
    if (from < 0)
        return errno == ENOENT ? 1 : dt_fail_errno(err, "cannot read %s", file->origin);
    if (folder_make(folder, 0777, err) < 0)
        return -1;
    int result = copy_bytes(from, draft);
    if (result == 0 && (fstat(from, &info) < 0 || !file_matches(file, &info)))
        result = 1;
    if (result == 0 && rename(draft, path) == 0)
        return 0;
    if (result <= 0)
        result = dt_fail_errno(err, "cannot write %s", path);
    unlink(draft);
    return result;
}

static void remember(struct pool *pool, struct file_list *list, const Dt__File *file)
{
    Dt__File *copy = pool_copy(pool, file, sizeof *file);
    copy->path = pool_string(pool, file->path);
    copy->origin = copy->target = "";
    file_list_add(pool, list, copy);
}

/* What the script has deleted goes only when all else is there, as that may be what replaced it. */
static void settle_deleted(const struct mirror *mirror, const struct file_list *present,
                           bool is_whole, struct pool *pool, struct file_list *copied)
{
    AUTO(pool_free) struct pool scratch = {0};
    for (size_t i = 0; i < mirror->copied.count; i++) {
        const Dt__File *file = mirror->copied.files[i];
        if (!file_list_find(present, file->path) &&
            (!is_whole || unlink(path_join(&scratch, mirror->files_folder, file->path)) < 0))
            remember(pool, copied, file);
    }
}

/* With the lock held. Returns 1 if a file has to wait for the next pass. */
static int copy_changes(struct mirror *mirror, const struct file_list *present, bool is_last,
                        struct dt_err *err)
{
    struct pool pool = {0};
    struct file_list copied = {0};
    bool has_failed = false, is_whole = true;
    for (size_t i = 0; i < present->count; i++) {
        const Dt__File *file = present->files[i],
                       *kept = file_list_find(&mirror->copied, file->path);
        int64_t age_ms = clock_wall_ms() - file->modified_ns / 1000000;
        bool waits = !is_last && (mirror->is_ending || (age_ms >= 0 && age_ms < QUIET_MS));
        int result = kept && kept->stamp == file->stamp ? 0
                     : waits                            ? 1
                                                        : copy_file(mirror, file, err);
        if (result == 0 || kept)
            remember(&pool, &copied, result == 0 ? file : kept);
        has_failed |= result < 0;
        /* A log that is always growing must not keep every old save in the bucket. */
        is_whole &= result == 0 || (kept && !is_last);
    }
    settle_deleted(mirror, present, is_whole && !has_failed, &pool, &copied);
    file_list_sort(&copied);
    pool_free(&mirror->pool);
    mirror->pool = pool;
    mirror->copied = copied;
    return has_failed ? -1 : !is_whole;
}

static void *copy_now_and_then(void *argument)
{
    struct mirror *mirror = argument;
    bool has_complained = false;
    for (int64_t took_ms = 0;;) {
        clock_sleep(MAX(mirror->flags->results_every_ms, took_ms * PAUSE_FOR_EACH_COPYING));
        AUTO(pool_free) struct pool pool = {0};
        struct file_list present = {0};
        struct dt_err err;
        int64_t began_at = clock_ms();
        HOLD(&mirror->lock);
        if (mirror->is_ending)
            return NULL;
        bool has_failed = outputs_list(mirror->flags, mirror->service, &pool, &present,
                                       &(struct strings){0}, &err) < 0 ||
                          copy_changes(mirror, &present, false, &err) < 0;
        if (has_failed && !has_complained)
            agent_say("the results are not being copied, and will be tried again: %s", err.msg);
        has_complained = has_failed;
        took_ms = clock_ms() - began_at;
    }
}

void mirror_start(struct mirror *mirror, struct service *service)
{
    mirror->service = service;
    if (mirror->files_folder)
        pthread_detach(thread_start(copy_now_and_then, mirror));
}

static int copy_the_last(struct mirror *mirror, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct file_list present = {0};
    struct strings left_out = {0};
    if (outputs_list(mirror->flags, mirror->service, &pool, &present, &left_out, err) < 0)
        return -1;
    int result = copy_changes(mirror, &present, true, err);
    if (result)
        return result < 0 ? -1 : dt_fail(err, DT_ESTATE, NULL, "some files are still changing");
    for (size_t i = 0; i < MIN(left_out.count, MOST_NAMED); i++)
        agent_say("left out of the results: %s", left_out.items[i]);
    if (left_out.count > MOST_NAMED)
        agent_say("left out of the results: %zu more", left_out.count - MOST_NAMED);
    return write_mark(mirror,
                      pool_printf(&pool, RESULTS_WHOLE_MARK "%zu.%llu", present.count,
                                  (unsigned long long)file_list_bytes(&present)),
                      err);
}

int mirror_finish(struct mirror *mirror, struct dt_err *err)
{
    if (!mirror->files_folder)
        return 0;
    mirror->is_ending = true;
    HOLD(&mirror->lock);
    int result = copy_the_last(mirror, err);
    for (int tries = 1; result < 0 && tries < LAST_TRIES; tries++) {
        clock_sleep(SECONDS(tries));
        result = copy_the_last(mirror, err);
    }
    remove_marks(mirror, RESULTS_OPEN_MARK);
    return result < 0 ? dt_wrap(err, "not all results of %s are kept", mirror->node_name) : 0;
}

static bool is_any_open(const struct mirror *mirror)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings names = {0};
    folder_list(&pool, AT_FDCWD, mirror->marks_folder, &names, &(struct dt_err){0});
    for (size_t i = 0; i < names.count; i++)
        if (text_ends_with(names.items[i], RESULTS_OPEN_MARK))
            return true;
    return false;
}

void mirror_await_others(const struct mirror *mirror, int64_t deadline,
                         struct cancellation cancellation)
{
    while (mirror->files_folder && is_any_open(mirror) && !cancellation_is_due(cancellation)) {
        if (!clock_left(deadline)) {
            agent_say("the other nodes have not finished copying their results");
            return;
        }
        clock_sleep(LOOK_MS);
    }
}
