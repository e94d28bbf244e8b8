/* --help and the manual, from the commands and their flags. Completion reads --help. */
#pragma once

#include "coordinator/cli/commands/all.h"

void help_print_overview(FILE *out);
void help_print_command(const struct command *command);
/* The part of dtrain(1) that lists the commands and their flags, in mdoc. */
void help_print_manual(void);
