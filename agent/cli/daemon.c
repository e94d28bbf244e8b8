/* What the coordinator runs over SSH: starting, finding, reaching and stopping a node's agent. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "agent/cli/cli.h"
#include "agent/gpu/share.h"
#include "agent/host/presence.h"
#include "agent/job/job.h"
#include "agent/service/identity.h"
#include "agent/worker/proc.h"
#include "common/clock.h"
#include "common/env.h"
#include "common/io.h"
#include "common/net.h"
#include "common/spawn.h"
#include "common/text.h"
#include "proto/enrolment.h"

#define START_TIMEOUT_MS SECONDS(30)
#define STOP_TIMEOUT_MS SECONDS(10)

/* Only one of these commands acts on a node at a time. */
static int take_turn(const struct agent_args *args, struct dt_err *err)
{
    if (folder_make(args->state, 0700, err) < 0)
        return -1;
    return file_lock(path_join(args->pool, args->state, "turn"), clock_after(START_TIMEOUT_MS),
                     err);
}

static bool wait_until_gone(const char *state_folder)
{
    for (int64_t deadline = clock_after(STOP_TIMEOUT_MS); clock_left(deadline); clock_sleep(2))
        if (!presence_find(state_folder))
            return true;
    return false;
}

static int end_agent(const char *state_folder, struct dt_err *err)
{
    pid_t pid = presence_find(state_folder);
    /* CONT goes first: a late one would cancel the STOP of a leak checker tracing the exit. */
    if (pid && kill(pid, SIGCONT) == 0 && kill(pid, SIGTERM) == 0 && !wait_until_gone(state_folder))
        kill(pid, SIGKILL);
    return wait_until_gone(state_folder)
               ? 0
               : dt_fail(err, DT_EFAILED, NULL, "the agent, process %d, will not stop", (int)pid);
}

static int fail_with_log(const char *log_path, off_t from, struct dt_err *err)
{
    char text[600] = "";
    AUTO(io_close) int fd = open(log_path, O_RDONLY | O_CLOEXEC);
    if (pread(fd, text, sizeof text - 1, from) <= 0)
        text_copy(text, sizeof text, "it gave no reason");
    text[strcspn(text, "\n")] = '\0';
    const char *reason = text_after(text, "dtrain-agent: ");
    return dt_fail(err, DT_EFAILED, NULL, "the agent did not start: %s", reason ? reason : text);
}

/* The agent gets a session of its own and none of our descriptors, so SSH can end. */
static int launch(const struct agent_args *args, struct dt_err *err)
{
    const char *log_path = path_join(args->pool, args->state, "agent.log");
    AUTO(io_close) int log = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    int ready[2];
    if (log < 0 || io_pipe(ready) < 0)
        return dt_fail_errno(err, "cannot open %s", log_path);
    off_t log_size = lseek(log, 0, SEEK_END);
    struct strings argv = {0};
    STRINGS_ADD(args->pool, &argv, "dtrain-agent", "serve");
    for (char **flag = args->flags; *flag; flag++)
        strings_add(args->pool, &argv, *flag);
    struct spawn_spec spec = {.argv = argv.items,
                              .program = args->executable,
                              .fds = (int[]){log, ready[1], log},
                              .fd_count = 3,
                              .new_session = true};
    pid_t pid = spawn(&spec, err);
    io_close(&ready[1]);
    char first;
    bool serving = pid > 0 && io_read_all(io_nonblocking(ready[0]), &first, 1,
                                          clock_after(START_TIMEOUT_MS)) == 0;
    io_close(&ready[0]);
    if (serving || pid < 0)
        return serving ? 0 : -1;
    spawn_wait(pid, clock_after(SECONDS(1)));
    return fail_with_log(log_path, log_size, err);
}

static int print_enrolment(const struct agent_args *args, struct dt_err *err)
{
    Dt__StoredIdentity *identity = identity_load(args->pool, args->state, err);
    if (!identity)
        return -1;
    /* "CLIENT_ADDRESS CLIENT_PORT SERVER_ADDRESS SERVER_PORT" */
    char *rest = pool_string(args->pool, env_own_or("SSH_CONNECTION", ""));
    text_split(&rest, ' ');
    text_split(&rest, ' ');
    if (rest)
        identity->enrolment->ssh_address = text_split(&rest, ' ');
    enrolment_print(identity->enrolment);
    return 0;
}

static int save_gpu_share(const struct agent_args *args, struct dt_err *err)
{
    struct gpu_share share;
    if (!gpu_share_parse(args->gpu_share, &share))
        return dt_fail(err, DT_EUSAGE, NULL, "--gpu-share takes I/N with I below N, not '%s'",
                       args->gpu_share);
    return file_replace(path_join(args->pool, args->state, GPU_SHARE_FILE), args->gpu_share,
                        strlen(args->gpu_share), 0600, SURVIVES_CRASH, err);
}

/* An agent with a job is never replaced. */
static int retire_if_outdated(const struct agent_args *args, struct dt_err *err)
{
    pid_t pid = presence_find(args->state);
    if (!pid || job_stored_is_active(args->state))
        return 0;
    const char *running = presence_build(args->pool, pool_printf(args->pool, "/proc/%d/exe", pid));
    return *running && !build_is_among(running, args->expect_build) ? end_agent(args->state, err)
                                                                    : 0;
}

int agent_start(struct agent_args *args, struct dt_err *err)
{
    if (args->expect_build &&
        !build_is_among(presence_build(args->pool, args->executable), args->expect_build)) {
        reply_print(REPLY_OUTDATED);
        return 0;
    }
    const char *identity = path_join(args->pool, args->state, "identity");
    AUTO(io_close)
    int turn = args->if_known && file_is_absent(identity) ? -1 : take_turn(args, err);
    if (args->if_known && file_is_absent(identity)) { /* it may have gone while we waited */
        reply_print(REPLY_NOT_RUNNING);
        return 0;
    }
    pid_t running = turn < 0 ? 0 : presence_find(args->state);
    if (running)
        kill(running, SIGCONT);
    if (turn < 0 || (args->gpu_share && save_gpu_share(args, err) < 0) ||
        (args->expect_build && retire_if_outdated(args, err) < 0) ||
        (!presence_find(args->state) && launch(args, err) < 0))
        return -1;
    return print_enrolment(args, err);
}

int agent_enrol(struct agent_args *args, struct dt_err *err)
{
    if (!presence_find(args->state)) {
        reply_print(REPLY_NOT_RUNNING);
        return 0;
    }
    AUTO(io_close) int turn = take_turn(args, err); /* it may be starting */
    return turn < 0 ? -1 : print_enrolment(args, err);
}

int agent_stop(struct agent_args *args, struct dt_err *err)
{
    AUTO(io_close) int turn = file_exists(args->state) ? take_turn(args, err) : -1;
    if (end_agent(args->state, err) < 0)
        return -1;
    const Dt__StoredIdentity *identity = identity_load(args->pool, args->state, err);
    if (identity)
        proc_sweep(identity->enrolment->node_id);
    /* Only ever a folder that an agent has run in. */
    if (args->forget && file_exists(path_join(args->pool, args->state, "running")) &&
        path_remove(args->state, err) < 0)
        return -1;
    reply_print(REPLY_DONE);
    return 0;
}

int agent_relay(struct agent_args *args, struct dt_err *err)
{
    const char *port_name = args->operands.words.count == 1 ? args->operands.words.items[0] : "";
    bool to_calls = text_equal(port_name, "calls");
    if (!to_calls && !text_equal(port_name, "stream"))
        return dt_fail(err, DT_EUSAGE, NULL, "name the port: calls or stream");
    const Dt__StoredIdentity *identity = identity_load(args->pool, args->state, err);
    if (!identity)
        return -1;
    uint32_t port = to_calls ? identity->enrolment->port : identity->enrolment->stream_port;
    AUTO(io_close) int fd = net_dial("127.0.0.1", (int)port, clock_after(SECONDS(10)), err);
    if (fd < 0)
        return dt_wrap(err, "the agent is not listening");
    reply_print(REPLY_RELAY);
    io_relay(STDIN_FILENO, STDOUT_FILENO, fd);
    return 0;
}
