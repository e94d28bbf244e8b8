#define _GNU_SOURCE
#include "agent/worker/process.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/worker/proc.h"
#include "agent/worker/subreaper.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/files.h"
#include "common/io.h"
#include "common/spawn.h"
#include "common/thread.h"

#define STRAY_TIMEOUT_MS SECONDS(5)

/* Children and limits belong to the whole process, so this does too. */
static struct {
    struct monitor lock;
    const char *agent_path, *node_id;
    struct traits found, traits; /* as the agent found them, and as programs get them */
    uint64_t serial;
    struct buf subreapers; /* pids; any other child was orphaned by a dead subreaper */
} children;

void process_setup(const char *agent_path, const char *node_id)
{
    monitor_init(&children.lock);
    children.agent_path = agent_path;
    children.node_id = node_id;
    children.found = children.traits = traits_own();
    io_raise_descriptor_limit();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    proc_sweep(node_id);
}

const char *process_agent_path(void)
{
    return children.agent_path;
}

const char *process_agent_file(struct pool *pool)
{
    const char *file = path_real(pool, children.agent_path);
    return file ? file : children.agent_path;
}

struct traits process_traits(void)
{
    HOLD(&children.lock);
    return children.traits;
}

void process_set_traits(const struct traits *traits)
{
    HOLD(&children.lock);
    children.traits = *traits;
}

static int send_program(const struct process_spec *spec, const struct process *process)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings texts = {0}, env = {0};
    strings_add_all(&pool, &env, spec->env.items, spec->env.count);
    env_set(&pool, &env, MARKER_VARIABLE, "%s", process->marker);
    env_set(&pool, &env, "PWD", "%s", spec->folder);
    strings_add(&pool, &texts, spec->folder);
    strings_add_all(&pool, &texts, spec->argv.items, spec->argv.count);
    strings_add_all(&pool, &texts, env.items, env.count);

    AUTO(buf_free) struct buf text = {0};
    for (size_t i = 0; i < texts.count; i++)
        buf_add(&text, texts.items[i], strlen(texts.items[i]) + 1);
    struct subreaper_request request = {text.len, spec->argv.count, env.count,
                                        spec->has_agents_traits ? children.found
                                                                : process_traits()};
    if (io_write_all(process->socket, &request, sizeof request, NEVER) < 0)
        return -1;
    return io_write_all(process->socket, text.data, text.len, NEVER);
}

/* Fills the subreaper's four descriptors. Stdin is a pipe at its end, as /dev/null may not exist.
 */
static int open_descriptors(const struct process_spec *spec, struct process *process, int theirs[4])
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    theirs[STDIN_FILENO] = ends[0];
    close(ends[1]);
    for (int i = 0; i <= spec->separate_errors; i++) {
        if (pipe2(ends, O_CLOEXEC) < 0)
            return -1;
        process->outputs[i] = io_nonblocking(ends[0]);
        theirs[STDOUT_FILENO + i] = ends[1];
    }
    if (!spec->separate_errors &&
        (theirs[STDERR_FILENO] = fcntl(theirs[STDOUT_FILENO], F_DUPFD_CLOEXEC, 0)) < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -1;
    process->socket = ends[0];
    theirs[SUBREAPER_SOCKET_FD] = ends[1];
    return 0;
}

static int spawn_subreaper(struct process *process, const int fds[4], struct dt_err *err)
{
    struct spawn_spec spec = {
        .program = children.agent_path,
        .argv = (char *[]){"dtrain-agent", SUBREAPER_COMMAND, NULL},
        .fds = fds,
        .fd_count = 4,
        .new_session = true,
    };
    HOLD(&children.lock);
    snprintf(process->marker, sizeof process->marker, "%s.%llu.", children.node_id,
             (unsigned long long)children.serial++);
    if ((process->subreaper = spawn(&spec, err)) < 0)
        return -1;
    buf_add(&children.subreapers, &process->subreaper, sizeof(pid_t));
    return 0;
}

int process_start(const struct process_spec *spec, struct process *process, struct dt_err *err)
{
    *process = (struct process){.subreaper = -1, .socket = -1, .outputs = {-1, -1}};
    int theirs[4] = {-1, -1, -1, -1};
    int result = open_descriptors(spec, process, theirs) < 0
                     ? dt_fail_errno(err, "cannot make a pipe")
                     : spawn_subreaper(process, theirs, err);
    for (size_t i = 0; i < COUNT_OF(theirs); i++)
        io_close(&theirs[i]);
    if (result == 0 && send_program(spec, process) < 0)
        result = dt_fail_errno(err, "cannot reach the subreaper");
    if (result < 0)
        process_finish(process);
    return result;
}

void process_stop(const struct process *process, int64_t grace_ms)
{
    if (process->socket >= 0)
        send(process->socket, &grace_ms, sizeof grace_ms, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void process_keep_awake(const struct process *process)
{
    siginfo_t stopped = {0};
    if (process->subreaper > 0 &&
        waitid(P_PID, (id_t)process->subreaper, &stopped, WSTOPPED | WNOHANG) == 0 &&
        stopped.si_pid)
        kill(process->subreaper, SIGCONT);
}

static pid_t *find_subreaper(pid_t pid)
{
    pid_t *subreapers = (pid_t *)children.subreapers.data;
    for (size_t i = 0; i < children.subreapers.len / sizeof pid; i++)
        if (subreapers[i] == pid)
            return &subreapers[i];
    return NULL;
}

static void forget_subreaper(pid_t pid)
{
    HOLD(&children.lock);
    pid_t *slot = find_subreaper(pid);
    children.subreapers.len -= sizeof pid;
    memmove(slot, children.subreapers.data + children.subreapers.len, sizeof pid);
}

static void kill_if_stray(void *found, pid_t pid)
{
    HOLD(&children.lock);
    if (find_subreaper(pid) || waitpid(pid, NULL, WNOHANG) < 0)
        return;
    kill(pid, SIGKILL);
    *(bool *)found = true;
}

/* Catches what the marker cannot: processes that have cleared their environment. */
static void kill_strays(void)
{
    int64_t deadline = clock_after(STRAY_TIMEOUT_MS);
    for (bool found = true; found && clock_left(deadline); clock_sleep(5)) {
        found = false;
        proc_each_child(kill_if_stray, &found);
    }
}

static void reap_unless_subreaper(void *unused, pid_t pid)
{
    (void)unused;
    HOLD(&children.lock);
    if (!find_subreaper(pid))
        waitpid(pid, NULL, WNOHANG);
}

bool process_is_under_slurm(void)
{
    return env_own("SLURM_STEP_ID");
}

void process_reap_orphans(void)
{
    if (getpid() == 1)
        proc_each_child(reap_unless_subreaper, NULL);
}

void process_finish(struct process *process)
{
    io_close(&process->socket);
    io_close(&process->outputs[0]);
    io_close(&process->outputs[1]);
    if (process->subreaper < 0)
        return;
    int code = spawn_wait(process->subreaper, NEVER);
    forget_subreaper(process->subreaper);
    process->subreaper = -1;
    if (code != 0) {
        proc_sweep(process->marker);
        kill_strays();
    }
}
