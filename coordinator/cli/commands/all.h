/* Every command, in the order of --help. */
#pragma once

#include "coordinator/cli/shared/command.h"

extern const struct command *const all_commands[]; /* ends with NULL */
extern const struct command launch_command, logs_command, status_command, stop_command;
