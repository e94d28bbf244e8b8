#include "coordinator/image/containers.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/files.h"
#include "common/io.h"
#include "common/net.h"
#include "common/spawn.h"
#include "common/text.h"
#include "coordinator/base/home.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/image/image.h"
#include "proto/token.h"

#define AGENT_INSIDE "/usr/local/bin/dtrain-agent"
#define LOOK_MS 200
#define LINE_LIMIT (64 * KIB)

enum {
    LEAST_ENGINE_CODE = 125, /* from here to 127, the container never ran */
    LAST_ENGINE_CODE = 127
};

struct container {
    pid_t pid;
    int output, exit_code;
    struct buf line;
};

struct meeting {
    const char *name, *agent;
    int port;
    size_t gpus;
    struct strings env; /* of the engine, which passes on those that are named */
};

static size_t count_gpus(void)
{
    AUTO(captured_free) struct captured result = {0};
    size_t count = 0;
    if (spawn_capture((char *[]){"nvidia-smi", "-L", NULL}, "", 0, SECONDS(20), &result,
                      &(struct dt_err){0}) == 0 &&
        !result.exit_code)
        for (const char *at = buf_text(&result.output); (at = strstr(at, "(UUID: GPU-")); at++)
            count++;
    return count;
}

static void add_gpus(struct pool *pool, const struct container_job *job, size_t first, size_t count,
                     struct strings *argv)
{
    struct strings numbers = {0};
    for (size_t i = first; i < first + count; i++)
        strings_add(pool, &numbers, pool_printf(pool, "%zu", i));
    if (count)
        STRINGS_ADD(
            pool, argv,
            strstr(job->engine, "podman") ? "--device=nvidia.com/gpu=all" : "--gpus=all",
            pool_printf(pool, "--env=CUDA_VISIBLE_DEVICES=%s", strings_join(pool, &numbers, ",")));
}

static char **describe(struct pool *pool, const struct container_job *job,
                       const struct meeting *meeting, int64_t rank)
{
    struct strings argv = {0};
    size_t gpus = meeting->gpus / (size_t)job->nodes;
    STRINGS_ADD(pool, &argv, job->engine, "run", "--rm", "--network=host", "--ipc=host",
                pool_printf(pool, "--name=%s-%lld", meeting->name, (long long)rank),
                "--entrypoint=" AGENT_INSIDE, "--workdir=" CONTAINER_CODE, "--env=" TOKEN_VARIABLE,
                pool_printf(pool, "--volume=%s:" AGENT_INSIDE ":ro", meeting->agent),
                pool_printf(pool, "--volume=%s:" CONTAINER_CODE, job->source_folder));
    add_gpus(pool, job, gpus * (size_t)rank, gpus, &argv);
    for (size_t i = 0; i < job->mounts.count; i++)
        strings_add(pool, &argv, pool_printf(pool, "--volume=%s", job->mounts.items[i]));
    for (size_t i = 0; i < job->secrets.count; i++)
        strings_add(pool, &argv,
                    pool_printf(pool, "--env=%.*s", (int)env_name_length(job->secrets.items[i]),
                                job->secrets.items[i]));
    for (size_t i = 0; i < job->env.count; i++)
        strings_add(pool, &argv, pool_printf(pool, "--env=%s", job->env.items[i]));
    STRINGS_ADD(pool, &argv, "--", job->image, "run", "--login-env", "--listen=127.0.0.1",
                pool_printf(pool, "--nnodes=%lld", (long long)job->nodes),
                pool_printf(pool, "--node-rank=%lld", (long long)rank),
                pool_printf(pool, "--master-port=%d", meeting->port),
                pool_printf(pool, "--nproc-per-node=%lld",
                            (long long)(job->workers ? job->workers : MAX((int64_t)gpus, 1))));
    strings_add_all(pool, &argv, job->arguments.items, job->arguments.count);
    return argv.items;
}

static int start(struct container *container, char **argv, const struct meeting *meeting,
                 struct dt_err *err)
{
    int ends[2];
    AUTO(io_close) int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (io_pipe(ends) < 0)
        return dt_fail_errno(err, "cannot make a pipe");
    container->pid = spawn(&(struct spawn_spec){argv, .env = meeting->env.items,
                                                .fds = (int[]){nothing, ends[1], ends[1]},
                                                .fd_count = 3, .new_session = true},
                           err);
    io_close(&ends[1]);
    if (container->pid < 0)
        io_close(&ends[0]);
    container->output = ends[0];
    return container->pid < 0 ? -1 : 0;
}

static void show_lines(struct container *container, const char *prefix, bool is_last)
{
    struct buf *line = &container->line;
    for (size_t length; line->len; buf_drop_front(line, length)) {
        for (length = 0;
             length < line->len && line->data[length] != '\n' && line->data[length] != '\r';)
            length++;
        if (length == line->len && !is_last && length < LINE_LIMIT)
            break;
        AUTO(buf_free) struct buf shown = {0};
        text_add_printable(&shown, line->data, length, KEEP_COLOURS);
        if (length || *line->data == '\n')
            printf("%s%s\n", prefix, buf_text(&shown));
        length = MIN(length + 1, line->len);
    }
    fflush(stdout);
}

static void hear(struct container *container, const char *prefix)
{
    ssize_t got = read(container->output, buf_reserve(&container->line, LINE_LIMIT), LINE_LIMIT);
    container->line.len += (size_t)MAX(got, 0);
    show_lines(container, prefix, got <= 0);
    if (got > 0)
        return;
    io_close(&container->output);
    buf_free(&container->line);
    container->exit_code = spawn_wait(container->pid, NEVER);
}

/* The engine passes the signal on. A second one has the agents kill their workers. */
static void stop_all(const struct container *containers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (containers[i].output >= 0)
            kill(containers[i].pid, SIGTERM);
}

static int follow(struct pool *pool, struct container *containers, size_t count, bool is_doomed)
{
    struct pollfd *outputs = POOL_NEW(pool, struct pollfd, count);
    int code = 0;
    for (size_t running = count, stops = 0; running;) {
        if (interrupt_take() || (is_doomed && !stops++))
            stop_all(containers, count);
        for (size_t i = 0; i < count; i++)
            outputs[i] = (struct pollfd){containers[i].output, POLLIN, 0};
        poll(outputs, count, LOOK_MS);
        for (size_t i = 0; i < count; i++) {
            if (!outputs[i].revents)
                continue;
            char prefix[40] = "";
            if (count > 1)
                snprintf(prefix, sizeof prefix, "[node %zu] ", i);
            hear(&containers[i], prefix);
            running -= containers[i].output < 0;
            /* One that was stopped by another exits with 1, and may be the first to. */
            code = code > 1 || !containers[i].exit_code ? code : containers[i].exit_code;
            is_doomed |= code >= LEAST_ENGINE_CODE && code <= LAST_ENGINE_CODE;
        }
    }
    return code;
}

int containers_run(const struct container_job *job, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct meeting meeting = {pool_printf(&pool, "dtrain-%s", text_random_hex(&pool, 4)),
                              home_path(&pool, "for-containers/dtrain-agent"), .gpus = count_gpus(),
                              .env = env_own_list(&pool)};
    if (strchr(job->source_folder, ':'))
        return dt_fail(err, DT_EINVAL, NULL, "%s cannot be mounted, as it has a colon in its name",
                       job->source_folder);
    int listener = image_write_agent(meeting.agent, err) < 0 ? -1 : net_listen("127.0.0.1", 0, err);
    if (listener < 0)
        return -1;
    meeting.port = net_local_port(listener);
    io_close(&listener);
    env_put_all(&pool, &meeting.env, job->secrets.items, job->secrets.count);
    env_set(&pool, &meeting.env, TOKEN_VARIABLE, "%s", text_random_hex(&pool, 16));
    interrupt_defer("stopping the containers");
    struct container *containers = POOL_NEW(&pool, struct container, (size_t)job->nodes);
    int64_t started = 0;
    while (started < job->nodes &&
           start(&containers[started], describe(&pool, job, &meeting, started), &meeting, err) == 0)
        started++;
    int code = follow(&pool, containers, (size_t)started, started < job->nodes);
    return started < job->nodes ? -1 : code;
}
