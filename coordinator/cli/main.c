#include <signal.h>
#include <sodium.h>

#include "commit.h"
#include "common/io.h"
#include "common/text.h"
#include "coordinator/cli/args.h"
#include "coordinator/cli/help.h"
#include "coordinator/cli/platform/platform.h"
#include "coordinator/handover/handover.h"
#include "coordinator/machine/shell.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/outlet.h"
#include "coordinator/ui/say.h"

static int run(const struct command *command, char **argv, struct args *args, struct dt_err *err)
{
    if (args_read(command, argv, args, err) < 0)
        return -1;
    if (args->help) {
        help_print_command(command);
        return 0;
    }
    if (!command->takes_over_run)
        handover_catch_up(args->program);
    if (command_take_run(command, args, err) < 0)
        return -1;
    hints_set_cluster(args->settings.cluster);
    return command->at_platform ? platform_dispatch(command, args, err) : command->run(args, err);
}

/* Removes the command's name from `argv`. The common flags may come before it. */
static const char *take_command_name(char **argv)
{
    while (*argv && **argv == '-')
        argv +=
            1 + (argv[1] && (text_equal(*argv, "--cluster") || text_equal(*argv, "--provider")));
    const char *name = *argv;
    for (; *argv; argv++)
        argv[0] = argv[1];
    return name;
}

static int dispatch(char **argv, struct args *args, struct dt_err *err)
{
    static char *ask_for_help[] = {"--help", NULL};
    const char *name = take_command_name(argv);
    if (name && text_equal(name, "help")) {
        name = take_command_name(argv);
        argv = ask_for_help;
    }
    if (!name && *argv && text_equal(*argv, "--version"))
        return puts(*DTRAIN_COMMIT ? "dtrain " DTRAIN_VERSION " (" DTRAIN_COMMIT ")"
                                   : "dtrain " DTRAIN_VERSION) < 0;
    if (!name && *argv && text_equal(*argv, "--manual")) {
        help_print_manual();
        return 0;
    }
    if (!name) {
        bool asked = *argv && (text_equal(*argv, "--help") || text_equal(*argv, "-h"));
        help_print_overview(asked ? stdout : stderr);
        return asked ? 0 : 2;
    }
    struct nearest nearest = {.typed = name};
    for (size_t i = 0; all_commands[i]; i++) {
        if (!text_equal(all_commands[i]->name, name)) {
            nearest_offer(&nearest, all_commands[i]->name);
            continue;
        }
        int result = run(all_commands[i], argv, args, err);
        if (result < 0 && err->code == DT_EUSAGE && !*err->hint)
            dt_err_hint(err, "dtrain %s --help", name);
        return result;
    }
    dt_err_set(err, DT_EUSAGE, NULL, "unknown command '%s'", name);
    dt_err_hint(err, "dtrain %s", nearest.best ? nearest.best : "--help");
    return -1;
}

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* if inherited as ignored, ssh could not be waited for */
    shell_note_descriptor_limit(io_raise_descriptor_limit());
    struct args args = {
        .program = argv[0], .timeout_ms = -1, .since_ms = -1, .rank = -1, .tail = -1};
    struct dt_err err = {.code = DT_EFAILED, .msg = "libsodium cannot start"};
    int result = argc < 1 || sodium_init() < 0 ? -1 : dispatch(argv + 1, &args, &err);
    if (result < 0)
        say_error(&err);
    hints_set_cluster(NULL);
    pool_free(&args.pool);
    bool is_written = fflush(stdout) == 0 && !ferror(stdout);
    if (!(outlet_close() && is_written) && result >= 0)
        return MAX(result, 1);
    return result >= 0 ? result : err.code == DT_EUSAGE ? 2 : 1;
}
