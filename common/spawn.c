#define _GNU_SOURCE /* POSIX_SPAWN_SETSID and closefrom in glibc */
#include "common/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/units.h"

#ifndef __GLIBC__
extern char **environ;
#endif

static void arrange_descriptors(const struct spawn_spec *spec, posix_spawn_file_actions_t *actions,
                                short *flags)
{
    /* By way of numbers above all that are in play, so that no step overwrites a later source. */
    int count = (int)spec->fd_count, spare = count;
    for (int i = 0; i < count; i++)
        spare = MAX(spare, spec->fds[i] + 1);
    for (int i = 0; i < count; i++)
        posix_spawn_file_actions_adddup2(actions, spec->fds[i], spare + i);
    for (int i = 0; i < count; i++) {
        posix_spawn_file_actions_adddup2(actions, spare + i, i);
        posix_spawn_file_actions_addclose(actions, spare + i);
    }
#ifdef POSIX_SPAWN_CLOEXEC_DEFAULT
    *flags |= POSIX_SPAWN_CLOEXEC_DEFAULT;
#else
    (void)flags;
    posix_spawn_file_actions_addclosefrom_np(actions, count);
#endif
}

pid_t spawn(const struct spawn_spec *spec, struct dt_err *err)
{
    short flags = POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK;
    if (spec->new_session)
        flags |= POSIX_SPAWN_SETSID;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    arrange_descriptors(spec, &actions, &flags);

    posix_spawnattr_t attributes;
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, flags);

    pid_t pid;
    const char *program = spec->program ? spec->program : spec->argv[0];
    int failure = posix_spawnp(&pid, program, &actions, &attributes, spec->argv,
                               spec->env ? spec->env : environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    errno = failure;
    return failure ? dt_fail_errno(err, "cannot run %s", program) : pid;
}

int spawn_wait(pid_t pid, int64_t deadline)
{
    int status = 0;
    for (pid_t reaped; (reaped = waitpid(pid, &status, deadline == NEVER ? 0 : WNOHANG)) != pid;) {
        if (reaped < 0 && errno != EINTR)
            return 255;
        if (clock_left(deadline) == 0) {
            kill(pid, SIGKILL);
            deadline = NEVER;
        } else {
            clock_sleep(1);
        }
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

struct pipes {
    int ours[3], theirs[3];
};

static void close_all(int fds[3])
{
    for (size_t i = 0; i < 3; i++)
        io_close(&fds[i]);
}

static void pipes_close(struct pipes *pipes)
{
    close_all(pipes->ours);
    close_all(pipes->theirs);
}

static int pipes_open(struct pipes *pipes, struct dt_err *err)
{
    for (size_t i = 0; i < 3; i++) {
        int ends[2];
        if (io_pipe(ends) < 0)
            return dt_fail_errno(err, "cannot make a pipe");
        pipes->ours[i] = io_nonblocking(ends[i == STDIN_FILENO]);
        pipes->theirs[i] = ends[i != STDIN_FILENO];
    }
    return 0;
}

static void collect(int *fd, struct buf *into, bool keeps_all)
{
    ssize_t got = read(*fd, buf_reserve(into, 16 * KIB), 16 * KIB);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        io_close(fd);
    into->len += (size_t)MAX(got, 0);
    if (into->len > MIB && !keeps_all)
        buf_drop_front(into, MIB / 2);
}

/* False if the child went quiet. Endless output cannot hold us: only input renews the time,
 * and output that is drained. */
static bool exchange(int fds[3], const char *input, size_t left, int64_t patience_ms,
                     struct drain drain, struct captured *result)
{
    int64_t deadline = clock_after(patience_ms);
    while (fds[1] >= 0 || fds[2] >= 0) {
        if (left == 0)
            io_close(&fds[0]);
        struct pollfd entries[] = {{fds[0], POLLOUT, 0}, {fds[1], POLLIN, 0}, {fds[2], POLLIN, 0}};
        if (clock_left(deadline) == 0)
            return false;
        poll(entries, 3, clock_left(deadline));
        if (entries[0].revents) {
            ssize_t written = write(fds[0], input, left);
            size_t done = written < 0 && errno == EPIPE ? left : (size_t)MAX(written, 0);
            input += done;
            left -= done;
            deadline = clock_after(patience_ms);
        }
        if (entries[1].revents)
            collect(&fds[1], &result->output, drain.take);
        if (entries[1].revents && drain.take) {
            if (!drain.take(drain.context, &result->output))
                return false;
            deadline = clock_after(patience_ms);
        }
        if (entries[2].revents)
            collect(&fds[2], &result->errors, false);
    }
    return true;
}

int spawn_capture(char *const *argv, const void *input, size_t input_size, int64_t patience_ms,
                  struct captured *result, struct dt_err *err)
{
    return spawn_drain(argv, input, input_size, patience_ms, (struct drain){0}, result, err);
}

int spawn_drain(char *const *argv, const void *input, size_t input_size, int64_t patience_ms,
                struct drain drain, struct captured *result, struct dt_err *err)
{
    AUTO(pipes_close) struct pipes pipes = {{-1, -1, -1}, {-1, -1, -1}};
    if (pipes_open(&pipes, err) < 0)
        return -1;
    struct spawn_spec spec = {
        .argv = argv, .fds = pipes.theirs, .fd_count = 3, .new_session = true};
    pid_t pid = spawn(&spec, err);
    if (pid < 0)
        return -1;
    close_all(pipes.theirs);
    bool ended = exchange(pipes.ours, input, input_size, patience_ms, drain, result);
    if (!ended)
        kill(-pid, SIGKILL);
    result->exit_code = spawn_wait(pid, clock_after(patience_ms));
    if (!ended)
        return dt_fail(err, DT_ETIMEOUT, NULL, "%s did not finish within %s", argv[0],
                       format_duration(patience_ms).text);
    return 0;
}

void captured_free(struct captured *result)
{
    buf_free(&result->output);
    buf_free(&result->errors);
}
