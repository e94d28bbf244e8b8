/* A job's log, which its keeper has until it is fetched, and the laptop from then on. */
#include "coordinator/platforms/kubernetes/kubernetes.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/io.h"
#include "coordinator/base/home.h"
#include "coordinator/submit/submit.h"

#define PIECE_BYTES (256 * KIB)

static const char *copy_path(struct pool *pool, const struct platform_job *job)
{
    return home_path(pool, "clusters/%s/journals/%s.v1", job->cluster, job->id);
}

static int read_copy(const char *path, struct log_reading *reading, struct dt_err *err)
{
    AUTO(io_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO(buf_free) struct buf piece = {0};
    char *room = buf_reserve(&piece, PIECE_BYTES);
    ssize_t got = -1;
    while (fd >= 0 && (got = pread(fd, room, PIECE_BYTES, (off_t)reading->offset)) > 0)
        log_reading_feed(reading, room, (size_t)got);
    return got < 0 ? dt_fail_errno(err, "cannot read %s", path) : 0;
}

/* The keeper ends what it sends with a NUL, which no line of a journal has. */
struct feeding {
    struct log_reading *reading;
    bool has_ended;
};

static bool feed(void *context, struct buf *output)
{
    struct feeding *feeding = context;
    if (!output->len)
        return true;
    feeding->has_ended = !output->data[output->len - 1];
    log_reading_feed(feeding->reading, output->data, output->len - feeding->has_ended);
    output->len = 0;
    return true;
}

static int read_once(struct platform *platform, const struct platform_job *job,
                     struct log_reading *reading, struct dt_err *err)
{
    struct feeding feeding = {reading, false};
    const char *offset = pool_printf(platform->pool, "%llu", (unsigned long long)reading->offset);
    const char *job_is = platform_job_is_over(job) ? "over" : "running";
    struct kubectl_call call = {reading->only_status ? WORDS("status")
                                                     : WORDS("log", offset, job_is),
                                .drain = {feed, &feeding}};
    if (keeper_run(platform, job->results, call, NULL, err) < 0)
        return -1;
    return feeding.has_ended ? 0 : dt_fail(err, DT_EUNAVAILABLE, NULL, "it was cut short");
}

/* Another command may send the code, or fetch the files, while this one reads. */
int kubernetes_read_log(struct platform *platform, const struct platform_job *job,
                        struct log_reading *reading, struct dt_err *err)
{
    const char *copy = copy_path(platform->pool, job);
    struct platform_job now = *job;
    for (int failures = 0; !file_exists(copy); failures++) {
        bool is_fresh = failures > 0;
        const char *fetched_to = ((const struct job_detail *)now.detail)->fetched_to;
        if (now.results && read_once(platform, &now, reading, err) == 0)
            return 0;
        if (fetched_to && !reading->only_status)
            return dt_fail(err, DT_ENOTFOUND, NULL, "it was fetched to %.400s", fetched_to);
        if (!now.results && is_fresh)
            return 0;
        if ((now.results && !kubectl_may_retry(failures, err)) ||
            kubernetes_poll(platform, job, &now, err) < 0)
            return -1;
    }
    return read_copy(copy, reading, err);
}

struct copying {
    int fd;
    bool has_failed;
};

static void write_lines(void *context, const char *lines, size_t size)
{
    struct copying *copying = context;
    copying->has_failed |= io_write_all(copying->fd, lines, size, NEVER) < 0;
}

int journal_keep_copy(struct platform *platform, const struct platform_job *job, struct dt_err *err)
{
    const char *path = copy_path(platform->pool, job),
               *draft = pool_printf(platform->pool, "%s.%d", path, (int)getpid());
    if (folder_make(path_parent(platform->pool, path), 0700, err) < 0)
        return -1;
    AUTO(io_close) int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    struct copying copying = {fd, fd < 0};
    AUTO(log_reading_free) struct log_reading reading = {false, write_lines, .context = &copying};
    int result = kubernetes_read_log(platform, job, &reading, err);
    if (result == 0 && (copying.has_failed || fsync(fd) < 0 || rename(draft, path) < 0))
        result = dt_fail_errno(err, "cannot write %s", path);
    unlink(draft);
    return result;
}

int journal_drop_copy(struct platform *platform, const struct platform_job *job, struct dt_err *err)
{
    return path_remove(copy_path(platform->pool, job), err);
}
