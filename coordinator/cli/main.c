#include <signal.h>
#include <sodium.h>

#include "commit.h"
#include "common/io.h"
#include "common/text.h"
#include "coordinator/cli/command.h"
#include "coordinator/cli/platform/platform.h"
#include "coordinator/job/job_file.h"
#include "coordinator/machine/shell.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/outlet.h"
#include "coordinator/ui/say.h"

#define JOB_FILE "dtrain.yaml"

static const struct command *const commands[] = {
    &launch_command, &supervise_command, &events_command,   &cost_command,   &search_command,
    &rent_command,   &status_command,    &check_command,    &deploy_command, &ps_command,
    &logs_command,   &run_command,       &wait_command,     &stop_command,   &ssh_command,
    &fetch_command,  &destroy_command,   &top_command,      &serve_command,  &forward_command,
    &jobs_command,   &doctor_command,    &data_command,     &init_command,   &image_command,
    &opctl_command,  &aws_command,       &pcluster_command,
};

static const struct option_spec common_flags[] = {
    {"cluster", 0, OPTION_TEXT, ARG(cluster), "NAME", "default: $DTRAIN_CLUSTER, else 'default'"},
    {"provider", 0, OPTION_TEXT, ARG(provider), "NAME",
     "default: $DTRAIN_PROVIDER, else the cluster's own, else vast"},
    {"help", 'h', OPTION_SWITCH, ARG(help), NULL, "show this"},
    {0},
};

static void print_overview(FILE *out)
{
    fputs("usage: dtrain COMMAND [FLAGS]\n\n"
          "Trains an unmodified PyTorch script on several machines.\n\n",
          out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nexample:\n"
          "  dtrain launch -n 2 --spot --budget 5 --script train.py\n\n"
          "or step by step:\n"
          "  dtrain rent -n 2 --vram 8        # or: --provider local -n 2\n"
          "  dtrain deploy --script train.py -- --steps 200\n"
          "  dtrain logs -f\n"
          "  dtrain destroy\n\n"
          "`dtrain COMMAND --help` gives a command's flags.\n",
          out);
}

/* The file's settings go first, and the command line is read again over them. */
static int read_job_file(const struct option_spec *const *tables, char **argv, struct args *args,
                         struct dt_err *err)
{
    const char *path = args->file ? args->file : JOB_FILE;
    struct job_file file = {0};
    if (!args->file && file_is_absent(path))
        return 0;
    if (job_file_read(&args->pool, path, tables, &file, err) < 0)
        return -1;
    struct args typed = *args, fresh = args_defaults();
    fresh.pool = args->pool;
    fresh.program = args->program;
    *args = fresh;
    struct operands *operands = &args->operands;
    if ((file.flags.count &&
         options_parse(&args->pool, tables, file.flags.items, args, operands, err) < 0) ||
        options_parse(&args->pool, tables, argv, args, operands, err) < 0)
        return -1;
    operands->words = operands->words.count ? operands->words : file.names;
    operands->after_break = operands->after_break.count ? operands->after_break : file.args;
    /* Most flags that repeat add to the file's. A folder that is typed replaces the file's. */
    if (typed.checkpoints.folders.count)
        args->checkpoints.folders = typed.checkpoints.folders;
    if (typed.fresh || typed.checkpoints.resume) {
        args->fresh = typed.fresh;
        args->checkpoints.resume = typed.checkpoints.resume;
    }
    say("using the settings in %s", path);
    return 0;
}

static int run(const struct command *command, char **argv, struct args *args, struct dt_err *err)
{
    const struct option_spec *tables[FLAG_TABLES + 4] = {0};
    size_t count = 0;
    for (; count < FLAG_TABLES && command->flags[count]; count++)
        tables[count] = command->flags[count];
    if (command->at_platform)
        tables[count++] = target_flags;
    if (command->at_platform && command != &launch_command)
        tables[count++] = later_target_flags;
    tables[count] = common_flags;
    struct operands *operands = &args->operands;
    for (char **word = argv; *word; word++)
        for (const char *const *flag = command->spellings; flag && *flag; flag += 2)
            *word = text_equal(*word, flag[0]) ? (char *)flag[1] : *word;
    if (options_parse(&args->pool, tables, argv, args, operands, err) < 0 ||
        (command->takes_file && !args->help && read_job_file(tables, argv, args, err) < 0))
        return -1;
    if (args->help) {
        printf("usage: dtrain %s [FLAGS]%s%s\n\n%s\n\n", command->name,
               *command->operands ? " " : "", command->operands, command->summary);
        options_print(stdout, tables);
        printf("\nexample: %s\n", command->example);
        return 0;
    }
    hints_set_cluster(args->cluster);
    if (!command->takes_command)
        strings_add_all(&args->pool, &operands->words, operands->after_break.items,
                        operands->after_break.count);
    if (operands->words.count > command->most_words)
        return dt_fail(err, DT_EUSAGE, command->example, "unexpected argument '%s'",
                       operands->words.items[command->most_words]);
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
    if (!name) {
        bool asked = *argv && (text_equal(*argv, "--help") || text_equal(*argv, "-h"));
        print_overview(asked ? stdout : stderr);
        return asked ? 0 : 2;
    }
    struct nearest nearest = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (!text_equal(commands[i]->name, name)) {
            nearest_offer(&nearest, commands[i]->name);
            continue;
        }
        int result = run(commands[i], argv, args, err);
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
    struct args args = args_defaults();
    args.program = argv[0];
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
