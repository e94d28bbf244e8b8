#include "coordinator/ui/outlet.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/buf.h"
#include "common/clock.h"
#include "common/io.h"
#include "common/thread.h"

#define BACKLOG_LIMIT (32 * MIB)
#define CHUNK_BYTES (16 * KIB)

/* A pipe stands in the descriptor's place. One thread empties it, and another writes. */
struct outlet {
    bool is_open, has_ended, has_failed;
    int source, destination;
    pthread_t reader, writer;
    struct monitor lock;
    struct buf backlog;
    uint64_t dropped_bytes;
};

static struct outlet outlets[STDERR_FILENO + 1];
static bool is_shared; /* both go to one place, and so through stdout's, which keeps their order */

/* The oldest goes, as the newest says how the job ended. */
static void shed(struct outlet *outlet)
{
    struct buf *backlog = &outlet->backlog;
    const char *line_end = memchr(backlog->data + backlog->len / 2, '\n', backlog->len / 4);
    size_t size = line_end ? (size_t)(line_end + 1 - backlog->data) : backlog->len / 2;
    buf_drop_front(backlog, size);
    outlet->dropped_bytes += size;
}

static void *take_in(void *argument)
{
    struct outlet *outlet = argument;
    char chunk[CHUNK_BYTES];
    for (ssize_t got = 1; got > 0;) {
        got = read(outlet->source, chunk, sizeof chunk);
        HOLD(&outlet->lock);
        if (outlet->backlog.len > BACKLOG_LIMIT)
            shed(outlet);
        buf_add(&outlet->backlog, chunk, (size_t)MAX(got, 0));
        outlet->has_ended = got <= 0;
        monitor_notify(&outlet->lock);
    }
    return NULL;
}

/* False at the end. */
static bool await_backlog(struct outlet *outlet, struct buf *batch)
{
    HOLD(&outlet->lock);
    while (!outlet->backlog.len && !outlet->has_ended)
        monitor_wait(&outlet->lock, NEVER);
    if (outlet->dropped_bytes)
        buf_printf(batch,
                   "\ndtrain: %llu bytes are left out here, as nothing read them in time; the "
                   "job's log has its own lines\n",
                   (unsigned long long)outlet->dropped_bytes);
    buf_add(batch, outlet->backlog.data, outlet->backlog.len);
    outlet->backlog.len = outlet->dropped_bytes = 0;
    return batch->len;
}

static void *give_out(void *argument)
{
    struct outlet *outlet = argument;
    AUTO(buf_free) struct buf batch = {0};
    for (; await_backlog(outlet, &batch); batch.len = 0)
        outlet->has_failed |= io_write_all(outlet->destination, batch.data, batch.len, NEVER) < 0;
    return NULL;
}

static void interpose(int fd)
{
    struct outlet *outlet = &outlets[fd];
    int ends[2];
    outlet->destination = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (outlet->destination < 0 || io_pipe(ends) < 0)
        return;
    outlet->is_open = true;
    outlet->source = ends[0];
    dup2(ends[1], fd);
    io_close(&ends[1]);
    monitor_init(&outlet->lock);
    outlet->reader = thread_start(take_in, outlet);
    outlet->writer = thread_start(give_out, outlet);
}

void outlet_open(void)
{
    struct stat output, errors;
    if (fstat(STDOUT_FILENO, &output) < 0 || fstat(STDERR_FILENO, &errors) < 0)
        return;
    fflush(stdout);
    if (isatty(STDOUT_FILENO))
        setvbuf(stdout, NULL, _IOLBF, 0);
    if (!S_ISREG(output.st_mode))
        interpose(STDOUT_FILENO);
    is_shared = outlets[STDOUT_FILENO].is_open && output.st_dev == errors.st_dev &&
                output.st_ino == errors.st_ino;
    if (is_shared)
        dup2(STDOUT_FILENO, STDERR_FILENO);
    else if (!S_ISREG(errors.st_mode))
        interpose(STDERR_FILENO);
}

int outlet_destination(int fd)
{
    if (fd != STDOUT_FILENO && fd != STDERR_FILENO)
        return fd;
    const struct outlet *outlet = &outlets[is_shared ? STDOUT_FILENO : fd];
    return outlet->is_open ? outlet->destination : fd;
}

bool outlet_close(void)
{
    fflush(stdout);
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(outlet_destination(fd), fd);
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        if (!outlets[fd].is_open)
            continue;
        pthread_join(outlets[fd].reader, NULL);
        pthread_join(outlets[fd].writer, NULL);
    }
    return !outlets[STDOUT_FILENO].has_failed;
}
