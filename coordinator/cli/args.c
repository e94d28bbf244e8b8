#include "coordinator/cli/args.h"

#include <string.h>

#include "common/files.h"
#include "common/text.h"
#include "coordinator/job/job_file.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

#define JOB_FILE "dtrain.yaml"

const struct option_spec help_flag[] = {
    {"help", 'h', OPTION_SWITCH, ARG(help), NULL, "show this"},
    {0},
};

static const struct option_spec file_flag[] = {
    {"file", 'f', OPTION_TEXT, ARG(file), "FILE", "these settings, as YAML; default: ./" JOB_FILE},
    {0},
};

struct settings_taken command_settings(const struct command *command)
{
    struct settings_taken taken = command->settings;
    taken.groups |= COMMON_SETTINGS | (command->at_platform ? TARGET_SETTINGS : 0);
    return taken;
}

const struct option_spec *command_own_flags(struct pool *pool, const struct command *command)
{
    static const struct option_spec none[] = {{0}};
    const struct option_spec *flags = command->takes_file ? file_flag : none;
    for (size_t i = 0; i < COUNT_OF(command->flags) && command->flags[i]; i++)
        flags = options_join(pool, flags, command->flags[i]);
    return flags;
}

/* One file serves `launch` and `deploy`, so it is always read with the settings of `launch`. */
static int load_job_file(struct pool *pool, const char *path, struct settings *settings,
                         struct dt_err *err)
{
    struct settings_taken all = command_settings(&launch_command);
    all.groups |= SWEEP_SETTINGS;
    const struct option_spec *tables[] = {settings_as_flags(pool, launch_command.name, all), NULL};
    struct job_file file = {0};
    *settings = settings_defaults(pool, launch_command.name);
    if (job_file_read(pool, path, tables, &file, err) < 0 ||
        (file.flags.count &&
         options_parse(pool, tables, file.flags.items, settings, &(struct operands){0}, err) < 0))
        return -1;
    settings->names = file.names;
    if (file.args.count)
        SETTINGS_GIVE(settings, args, file.args);
    return 0;
}

static bool cluster_has_provider(struct pool *pool, const char *given)
{
    struct dt_err ignored; /* opening the cluster will say it */
    struct cluster_record record;
    const char *name = cluster_choose_name(given, &ignored);
    return name && cluster_record_load(pool, name, &record, &ignored) == 0 && record.provider &&
           !record.destroyed;
}

/* Takes back what the file says of a launch, where the command is `deploy`. */
static void withdraw_launch(struct pool *pool, struct sources *sources)
{
    const struct settings *typed = &sources->typed;
    struct settings *file = &sources->file;
    file->names = (struct strings){0};
    if (cluster_has_provider(pool, typed->cluster ? typed->cluster : file->cluster))
        file->given.provider = false;
    /* Each mended typo would otherwise send the run back to its start. */
    if (typed->replace)
        file->given.fresh = file->given.resume_from = false;
    bool runs_another_command = (file->script || file->module) && !typed->script &&
                                !typed->module && words_are_a_command(&typed->args);
    if (!runs_another_command)
        return;
    file->given.script = file->given.module = false;
    EACH_SETTING (row)
        if (row->inherited == WITH_SCRIPT)
            setting_clear(pool, row, file);
}

static int add_job_file(const struct command *command, struct args *args, struct dt_err *err)
{
    const char *path = args->file ? args->file : JOB_FILE;
    struct sources *sources = &args->sources;
    struct settings_taken taken = command_settings(command);
    sources->typed = args->settings;
    if (!args->file && file_is_absent(path))
        return 0;
    if (load_job_file(&args->pool, path, &sources->file, err) < 0)
        return -1;
    if (sources->file.dry_run && !setting_is_taken(setting_named("dry-run"), taken))
        return dt_fail(err, DT_EUSAGE, "leave it out, and give --dry-run to `dtrain launch`",
                       "%s asks for a dry run, which `%s` cannot make", path, command->name);
    bool lists_trials = sources->file.given.grid || sources->file.given.trials;
    if (lists_trials && !(taken.groups & SWEEP_SETTINGS) && !sources->typed.args.count)
        return dt_fail(err, DT_EUSAGE, "`dtrain sweep`, or the arguments of one run after --",
                       "%s describes a sweep", path);
    if (sources->file.given.nodes && (taken.groups & SWEEP_SETTINGS))
        sources->file.nodes.least = sources->file.nodes.most;
    sources->has_file = true;
    if (sources->typed.script || sources->typed.module)
        sources->file.given.script = sources->file.given.module = false;
    bool chooses_start = settings_any_given(&sources->typed, START_SETTINGS);
    EACH_SETTING (row)
        if (!setting_is_taken(row, taken) || (chooses_start && (row->groups & START_SETTINGS)))
            setting_clear(&args->pool, row, &sources->file);
    if (command->rents) /* for `launch`, a bare "--" says nothing */
        sources->typed.given.args = sources->typed.args.count;
    else
        withdraw_launch(&args->pool, sources);
    args->settings = sources_merge(&args->pool, sources);
    say("using the settings in %s", path);
    return 0;
}

/* What is typed after the script's name is most likely meant for the script. */
static void hint_at_break(struct args *args, char **argv, struct dt_err *err)
{
    const struct settings *settings = &args->settings;
    const char *flag = text_after(err->msg, "unknown flag ");
    const char *named = settings->script ? settings->script : settings->module;
    for (size_t i = 0; !named && i < args->operands.words.count; i++)
        if (*command_script(args->operands.words.items + i, 1))
            named = args->operands.words.items[i];
    struct strings rest = {0};
    for (; *argv; argv++)
        if (rest.count || (flag && text_after(*argv, flag)))
            strings_add(&args->pool, &rest, text_shell_quote(&args->pool, *argv));
    if (!rest.count || strings_contain(&rest, "--"))
        return;
    const char *nearest = *err->hint ? pool_printf(&args->pool, "%s; or ", err->hint) : "";
    if (named || !*nearest)
        dt_err_hint(err, "%sthe script's own arguments after --, as in %s %s -- %s", nearest,
                    settings->module ? "-m" : "--script", named ? named : "train.py",
                    strings_join(&args->pool, &rest, " "));
}

/* Words before "--" choose machines, and no machine is named like a file of the project. */
static int refuse_file_as_operand(struct args *args, struct dt_err *err)
{
    const struct settings *settings = &args->settings;
    for (size_t i = 0; i < args->operands.words.count; i++) {
        const char *word = args->operands.words.items[i];
        struct stat info;
        if (stat(word, &info) < 0 || !S_ISREG(info.st_mode) || !strpbrk(word, "./"))
            continue;
        word = text_shell_quote(&args->pool, word);
        if (settings->script || settings->module)
            dt_err_set(
                err, DT_EUSAGE,
                pool_printf(&args->pool, "the script's own arguments after --, as in -- %s", word),
                "unexpected argument %s", word);
        else
            dt_err_set(err, DT_EUSAGE, pool_printf(&args->pool, "--script %s -- ARGS", word),
                       "unexpected argument %s", word);
        return -1;
    }
    return 0;
}

static int take_operands(const struct command *command, struct args *args, struct dt_err *err)
{
    struct operands *operands = &args->operands;
    if (!command->takes_command)
        strings_add_all(&args->pool, &operands->words, operands->after_break.items,
                        operands->after_break.count);
    else if (operands->has_break)
        SETTINGS_GIVE(&args->settings, args, operands->after_break);
    args->settings.names = operands->words;
    if (command->takes_file && refuse_file_as_operand(args, err) < 0)
        return -1;
    if (operands->words.count > command->most_words)
        return dt_fail(err, DT_EUSAGE, command->example, "unexpected argument '%s'",
                       operands->words.items[command->most_words]);
    return 0;
}

int args_read(const struct command *command, char **argv, struct args *args, struct dt_err *err)
{
    struct pool *pool = &args->pool;
    const struct option_spec *tables[] = {
        command_own_flags(pool, command),
        settings_as_flags(pool, command->name, command_settings(command)), help_flag, NULL};
    for (char **word = argv; *word; word++)
        for (const char *const *flag = command->spellings; flag && *flag; flag += 2)
            *word = text_equal(*word, flag[0]) ? (char *)flag[1] : *word;
    args->settings = settings_defaults(pool, command->name);
    options_set_defaults(pool, tables, args);
    if (options_parse(pool, tables, argv, args, &args->operands, err) < 0) {
        if (command->takes_file)
            hint_at_break(args, argv, err);
        return -1;
    }
    if (args->help)
        return 0;
    if (take_operands(command, args, err) < 0)
        return -1;
    return command->takes_file ? add_job_file(command, args, err) : 0;
}
