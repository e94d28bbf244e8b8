#define _GNU_SOURCE
#include "agent/worker/subreaper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/worker/proc.h"
#include "agent/worker/process.h"
#include "common/clock.h"
#include "common/io.h"
#include "common/pool.h"

/* What a program that ended by itself leaves behind gets this long between TERM and KILL. */
#define LEFTOVER_GRACE_MS SECONDS(2)
#define ORPHAN_CHECK_MS 20

struct program {
    char *folder;
    struct strings argv, env;
    struct traits traits;
};

struct subreaper {
    pid_t program;
    bool program_reaped;
    int64_t kill_at; /* NEVER until it is time to end things */
    struct pool *pool;
    pid_t *warned; /* each process gets TERM once, as a second often means "do not save" */
    size_t warned_count;
};

static void tell(enum subreaper_news_kind kind, int value)
{
    struct subreaper_news news = {kind, value};
    io_write_all(SUBREAPER_SOCKET_FD, &news, sizeof news, NEVER);
}

static int read_program(struct pool *pool, struct program *program)
{
    struct subreaper_request request;
    if (io_read_all(SUBREAPER_SOCKET_FD, &request, sizeof request, NEVER) < 0)
        return -1;
    char *text = pool_alloc(pool, request.text_bytes + 1);
    if (io_read_all(SUBREAPER_SOCKET_FD, text, request.text_bytes, NEVER) < 0)
        return -1;
    *program = (struct program){.folder = text, .traits = request.traits};
    for (size_t i = 0; i < request.arg_count + request.env_count; i++) {
        text += strlen(text) + 1;
        strings_add(pool, i < request.arg_count ? &program->argv : &program->env, text);
    }
    return program->argv.count ? 0 : -1;
}

static _Noreturn void become(const struct program *program, pid_t subreaper, int failure_fd)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    traits_adopt(&program->traits);
    environ = program->env.items; /* execvp searches the program's own PATH */
    if (getppid() == subreaper && chdir(program->folder) == 0)
        execvp(program->argv.items[0], program->argv.items);
    int number = errno;
    io_write_all(failure_fd, &number, sizeof number, NEVER);
    _exit(127);
}

static pid_t start(const struct program *program)
{
    int failure_pipe[2], number;
    if (pipe2(failure_pipe, O_CLOEXEC) < 0)
        return -1;
    pid_t subreaper = getpid(), pid = fork();
    if (pid == 0)
        become(program, subreaper, failure_pipe[1]);
    io_close(&failure_pipe[1]);
    if (pid > 0 && io_read_all(failure_pipe[0], &number, sizeof number, NEVER) == 0) {
        waitpid(pid, NULL, 0);
        errno = number;
        pid = -1;
    }
    io_close(&failure_pipe[0]);
    return pid;
}

static void end_within(struct subreaper *subreaper, int64_t grace_ms)
{
    int64_t deadline = clock_after(grace_ms);
    subreaper->kill_at = MIN(subreaper->kill_at, deadline);
}

/* Returns whether any child is left. */
static bool reap(struct subreaper *subreaper)
{
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        if (pid != subreaper->program)
            continue;
        subreaper->program_reaped = true;
        tell(SUBREAPER_EXITED, status);
        if (subreaper->kill_at == NEVER)
            end_within(subreaper, LEFTOVER_GRACE_MS);
    }
    return pid == 0;
}

/* As `tee` is in `python train.py | tee log`: it ends by itself when its writer has. */
static bool is_downstream(pid_t pid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/0", (int)pid);
    struct stat info;
    if (stat(path, &info) < 0 || !S_ISFIFO(info.st_mode))
        return false;
    AUTO(io_close) int input = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct pollfd state = {input, POLLIN, 0};
    return input >= 0 && poll(&state, 1, 0) >= 0 && state.revents != POLLHUP;
}

static void signal_child(void *context, pid_t pid)
{
    struct subreaper *subreaper = context;
    if (clock_left(subreaper->kill_at) == 0) {
        kill(-pid, SIGKILL); /* a whole group at once outruns processes that keep forking */
        kill(pid, SIGKILL);
        return;
    }
    for (size_t i = 0; i < subreaper->warned_count; i++)
        if (subreaper->warned[i] == pid)
            return;
    if (is_downstream(pid))
        return;
    POOL_APPEND(subreaper->pool, subreaper->warned, subreaper->warned_count, pid);
    kill(pid, SIGTERM);
    kill(pid, SIGCONT);
}

/* Without cgroups Slurm signals every process, this one too. A second TERM would cut a save short.
 */
static void read_signals(struct subreaper *subreaper, int signals)
{
    for (struct signalfd_siginfo info; read(signals, &info, sizeof info) > 0;) {
        if (info.ssi_signo != SIGTERM || subreaper->warned_count || !process_is_under_slurm())
            continue;
        POOL_APPEND(subreaper->pool, subreaper->warned, subreaper->warned_count,
                    subreaper->program);
        tell(SUBREAPER_SIGNALLED, SIGTERM);
    }
}

/* Only direct children are signalled. A process's own children come to us when it exits, so a
 * worker's data loaders outlive its save, and so does a worker under a wrapper script. */
static void signal_children(struct subreaper *subreaper)
{
    bool past_grace = clock_left(subreaper->kill_at) == 0;
    if (!subreaper->program_reaped)
        signal_child(subreaper, subreaper->program);
    if ((subreaper->program_reaped || past_grace) && !proc_each_child(signal_child, subreaper))
        kill(-subreaper->program, past_grace ? SIGKILL : SIGTERM); /* there is no /proc */
}

static void keep(struct subreaper *subreaper, int signals)
{
    struct pollfd watched[] = {{SUBREAPER_SOCKET_FD, POLLIN, 0}, {signals, POLLIN, 0}};
    while (reap(subreaper)) {
        if (subreaper->kill_at != NEVER)
            signal_children(subreaper);
        poll(watched, 2, subreaper->kill_at == NEVER ? -1 : ORPHAN_CHECK_MS);
        read_signals(subreaper, signals);
        if (!watched[0].revents)
            continue;
        int64_t grace_ms;
        if (io_read_all(SUBREAPER_SOCKET_FD, &grace_ms, sizeof grace_ms, NEVER) < 0) {
            grace_ms = 0;
            watched[0].fd = -1;
        }
        end_within(subreaper, grace_ms);
    }
}

int subreaper_main(void)
{
    /* Every signal stays blocked: `pkill dtrain` must not free a worker from its subreaper. */
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigaddset(&signals, SIGTERM);
    AUTO(io_close) int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    prctl(PR_SET_NAME, "dtrain-keeper");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGCONT); /* if it is stopped when the agent dies, it still cleans up */

    AUTO(pool_free) struct pool pool = {0};
    struct program program;
    io_close_on_exec(SUBREAPER_SOCKET_FD);
    if (read_program(&pool, &program) < 0)
        return 2;
    struct subreaper subreaper = {.program = start(&program), .kill_at = NEVER, .pool = &pool};
    if (subreaper.program < 0) {
        tell(SUBREAPER_CANNOT_EXEC, errno);
        return 0;
    }
    tell(SUBREAPER_STARTED, subreaper.program);
    keep(&subreaper, signal_fd);
    return 0;
}
