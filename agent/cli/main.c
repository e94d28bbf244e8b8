#include <fcntl.h>
#include <signal.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/cli/cli.h"
#include "agent/launchers/launches.h"
#include "agent/login/ask.h"
#include "agent/login/session.h"
#include "agent/run/flags.h"
#include "agent/run/run.h"
#include "agent/worker/subreaper.h"
#include "common/files.h"
#include "common/text.h"

#define AT(field) .offset = offsetof(struct agent_args, field)

static const struct option_spec common_flags[] = {
    {"state", 0, OPTION_TEXT, AT(state), "DIR", "this node's credentials, job and logs"},
    {"help", 'h', OPTION_SWITCH, AT(help), NULL, "show this"},
    {0},
};

/* `start` passes its flags on to `serve`, so both take all of them. */
static const struct option_spec serve_flags[] = {
    {"workspace", 0, OPTION_TEXT, AT(workspace), "DIR", "default: /workspace, else ~/workspace"},
    {"listen", 0, OPTION_TEXT, AT(listen), "ADDRESS", "default: every address"},
    {"port", 0, OPTION_COUNT, AT(port), "PORT", "for following output; default: a free one",
     .most = UINT16_MAX},
    {"stream-port", 0, OPTION_COUNT, AT(stream_port), "PORT", "for calls, files and other agents",
     .most = UINT16_MAX},
    {"login-env", 0, OPTION_SWITCH, AT(login_env), NULL, "run programs as a login shell would"},
    {"token", 0, OPTION_SWITCH, AT(token), NULL, "serve whoever has $DTRAIN_TOKEN, on port 7071"},
    {"spot-warnings", 0, OPTION_SWITCH, AT(spot_warnings), NULL, "save and leave when EC2 warns"},
    {"gpu-share", 0, OPTION_TEXT, AT(gpu_share), "I/N", "start: use part I of N of the GPUs"},
    {"if-known", 0, OPTION_SWITCH, AT(if_known), NULL, "start: only a node that exists"},
    {"expect-build", 0, OPTION_TEXT, AT(expect_build), "HASHES", "start: insist on one of these"},
    {0},
};

static const struct option_spec stop_flags[] = {
    {"forget", 0, OPTION_SWITCH, AT(forget), NULL, "also delete the state folder"},
    {0},
};

static const struct option_spec login_flags[] = {
    {"login-env", 0, OPTION_SWITCH, AT(login_env), NULL, "default: add only a login's functions"},
    {0},
};

static const struct option_spec rescue_flags[] = {
    {"workspace", 0, OPTION_TEXT, AT(workspace), "DIR", "as it was given to `serve`"},
    {0},
};

static int run_job(struct agent_args *args, struct dt_err *err)
{
    return agent_run(args->pool, args->flags, args->executable, err);
}

static const struct command {
    const char *name, *summary;
    int (*run)(struct agent_args *args, struct dt_err *err);
    const struct option_spec *flags;
} commands[] = {
    {"run", "run a script on this node of a job, with no coordinator", run_job, NULL},
    {"commit", "from a worker: the checkpoint is whole now", agent_commit, NULL},
    {"serve", "run the agent in the foreground", agent_serve, serve_flags},
    {"start", "run it in the background, and print its enrolment", agent_start, serve_flags},
    {"enrol", "print a running agent's enrolment, which is a secret", agent_enrol, NULL},
    {"stop", "stop the agent and all that it runs", agent_stop, stop_flags},
    {"rescue", "upload its results to the bucket's folder URL", agent_rescue, rescue_flags},
    {"shelter", "copy results that lie outside the workspace to its state", agent_shelter,
     rescue_flags},
    {"login", "run one shell command as after a login", agent_login, login_flags},
    {"relay", "join stdin and stdout to its `calls` or `stream` port", agent_relay, NULL},
};

static void print_overview(FILE *out)
{
    fputs("usage: dtrain-agent run [FLAGS] SCRIPT [ARGS]\n"
          "       dtrain-agent COMMAND --state DIR [FLAGS]\n\n"
          "Runs jobs on one node: by itself, or for dtrain, which installs and starts it.\n\n",
          out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-8s %s\n", commands[i].name, commands[i].summary);
    fputs(
        "\nexample: dtrain-agent run --nnodes 2 --node-rank 0 --rdzv-endpoint box1:7070 train.py\n",
        out);
}

/* By way of /proc where there is one, as an upgrade may replace the file itself. */
static const char *find_executable(struct pool *pool, const char *invoked_as)
{
    const char *process = path_real(pool, "/proc/self");
    /* Not by `exe` itself, which to other processes is the emulator where there is one. */
    int fd = process ? open("/proc/self/exe", O_RDONLY | O_CLOEXEC) : -1;
    if (fd >= 0)
        return pool_printf(pool, "%s/fd/%d", process, fd);
    return process ? path_join(pool, process, "exe") : path_absolute(pool, invoked_as);
}

static int run(const struct command *command, struct agent_args *args, struct dt_err *err)
{
    const struct option_spec *tables[] = {common_flags, command->flags, NULL};
    if (command->run == run_job) /* it has torchrun's ways with flags */
        return run_job(args, err);
    if (options_parse(args->pool, tables, args->flags, args, &args->operands, err) < 0)
        return -1;
    if (args->help) {
        printf("dtrain-agent %s: %s\n\n", command->name, command->summary);
        options_print(stdout, tables);
        return 0;
    }
    if (!args->state && command->run != agent_serve && command->run != agent_commit)
        return dt_fail(err, DT_EUSAGE, NULL, "%s needs --state", command->name);
    if (args->state)
        args->state = path_absolute(args->pool, args->state);
    return command->run(args, err);
}

static int dispatch(char **argv, struct dt_err *err)
{
    static struct pool pool; /* `serve` leaves threads that use it */
    struct agent_args args = {
        .pool = &pool, .flags = argv + 2, .executable = find_executable(&pool, argv[0])};
    struct nearest nearest = {.typed = argv[1]};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (text_equal(commands[i].name, argv[1]))
            return run(&commands[i], &args, err);
        nearest_offer(&nearest, commands[i].name);
    }
    return dt_fail(err, DT_EUSAGE, nearest.best ? nearest.best : "--help", "unknown command '%s'",
                   argv[1]);
}

int main(int argc, char **argv)
{
    const char *first = argc > 1 ? argv[1] : "";
    if (text_equal(first, SUBREAPER_COMMAND))
        return subreaper_main();
    if (text_equal(first, FOLLOW_COMMAND) && argc > 2)
        return follower_main(argv + 2);
    if (text_equal(first, ASK_LOGIN_COMMAND) && argc == 4)
        return login_ask(argv[0], (enum login_need)strtol(argv[2], NULL, 10), argv[3]);
    if (text_equal(first, TELL_LOGIN_COMMAND) && argc == 3)
        return session_tell(argv[2]);
    if (text_equal(first, "--version"))
        return puts("dtrain-agent " DTRAIN_VERSION) < 0;
    if (text_equal(first, "--manual")) {
        run_flags_print_manual();
        return 0;
    }
    if (!*first || text_equal(first, "--help") || text_equal(first, "-h")) {
        print_overview(*first ? stdout : stderr);
        return *first ? 0 : 2;
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* if inherited as ignored, children could not be waited for */
    struct dt_err err = {.code = DT_EFAILED, .msg = "libsodium cannot start"};
    int code = sodium_init() < 0 ? -1 : dispatch(argv, &err);
    if (code >= 0)
        return code;
    dt_err_print("dtrain-agent", &err);
    return err.code == DT_EUSAGE ? 2 : 1;
}
