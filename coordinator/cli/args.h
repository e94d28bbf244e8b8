/* Reading a command's arguments, and the job file beneath them. */
#pragma once

#include "coordinator/cli/commands/all.h"

extern const struct option_spec help_flag[];

struct settings_taken command_settings(const struct command *command);
const struct option_spec *command_own_flags(struct pool *pool, const struct command *command);

/* `argv` follows the command's name. */
int args_read(const struct command *command, char **argv, struct args *args, struct dt_err *err);
