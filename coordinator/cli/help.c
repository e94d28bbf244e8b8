#include "coordinator/cli/help.h"

#include <ctype.h>

#include "common/text.h"
#include "coordinator/cli/args.h"
#include "coordinator/platforms/registry.h"

void help_print_overview(FILE *out)
{
    fputs("usage: dtrain COMMAND [FLAGS]\n\n"
          "Trains an unmodified PyTorch script on several machines.\n\n",
          out);
    for (size_t i = 0; all_commands[i]; i++)
        fprintf(out, "  %-9s %s\n", all_commands[i]->name, all_commands[i]->summary);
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

/* A setting that only some platforms honour is shown with their names. */
static const struct option_spec *describe(struct pool *pool, const char *command,
                                          struct settings_taken taken)
{
    struct option_spec *flags = settings_as_flags(pool, command, taken), *flag = flags;
    EACH_SETTING (row) {
        if (!setting_is_taken(row, taken))
            continue;
        if (row->honoured_by == SOME_PLATFORMS)
            flag->help = pool_printf(pool, "%s: %s", platform_names(pool, row, ", "), flag->help);
        flag++;
    }
    return flags;
}

static void print_flags(const struct option_spec *flags)
{
    options_print(stdout, (const struct option_spec *[]){flags, NULL});
}

static void print_setting(struct pool *pool, const struct command *command, const char *name)
{
    print_flags(describe(pool, command->name, (struct settings_taken){.names = name}));
}

/* It ends under the heading of the other flags. */
static void print_in_groups(struct pool *pool, const struct command *command)
{
    puts("The usual flags:");
    char *usual = pool_string(pool, command->usual);
    for (const char *name; (name = text_split(&usual, ' '));)
        print_setting(pool, command, name);
    const char *heading = NULL; /* until a flag has been printed under it */
    EACH_SETTING (row) {
        heading = row->heading ? row->heading : heading;
        if (!setting_is_taken(row, command_settings(command)) ||
            setting_is_among(row, command->usual))
            continue;
        if (heading)
            printf("\n%s:\n", heading);
        heading = NULL;
        print_setting(pool, command, row->name);
    }
}

void help_print_command(const struct command *command)
{
    AUTO(pool_free) struct pool pool = {0};
    printf("usage: dtrain %s [FLAGS]%s%s\n\n%s\n\nexample: %s\n\n", command->name,
           *command->operands ? " " : "", command->operands, command->summary, command->example);
    if (command->usual)
        print_in_groups(&pool, command);
    print_flags(command_own_flags(&pool, command));
    if (!command->usual)
        print_flags(describe(&pool, command->name, command_settings(command)));
    print_flags(help_flag);
}

static void print_group(struct pool *pool, enum setting_group group, const struct option_spec *more)
{
    const struct option_spec *flags =
        describe(pool, NULL, (struct settings_taken){.groups = group});
    options_print_manual(stdout, (const struct option_spec *[]){flags, more, NULL});
}

static void print_entry(struct pool *pool, const struct command *command)
{
    printf(".Ss dtrain %s\n.Bd -ragged -compact\n", command->name);
    manual_print_text(stdout, pool_printf(pool, "dtrain %s [FLAGS]%s%s", command->name,
                                          *command->operands ? " " : "", command->operands));
    puts(".Ed\n.Pp");
    manual_print_text(stdout, pool_printf(pool, "%c%s.", toupper((uint8_t)*command->summary),
                                          command->summary + 1));
    if (command->details)
        manual_print_text(stdout, command->details);
    if (command->at_platform)
        puts("It also takes the flags under\n.Sx PLATFORMS .");
    options_print_manual(stdout, (const struct option_spec *[]){
                                     command_own_flags(pool, command),
                                     describe(pool, command->name, command->settings), NULL});
}

void help_print_manual(void)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings providers = {0};
    for (const struct provider_ops *const *ops = all_providers; *ops; ops++)
        strings_add(&pool, &providers, (*ops)->name);
    printf("The providers of machines are %s.\nThe platforms are %s.\n",
           strings_join(&pool, &providers, ", "), platform_names(&pool, NULL, ", "));
    puts("Every command takes these flags:");
    print_group(&pool, COMMON_SETTINGS, help_flag);
    puts(".Sh COMMANDS");
    for (size_t i = 0; all_commands[i]; i++)
        print_entry(&pool, all_commands[i]);
    puts(".Sh PLATFORMS\nAt a platform, commands act on the cluster's latest job.\n"
         "These flags say where the jobs go, and are remembered for the cluster:");
    print_group(&pool, TARGET_SETTINGS, NULL);
}
