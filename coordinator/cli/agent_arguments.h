/* From launch's flags to those of `dtrain-agent run`. */
#pragma once

#include "coordinator/cli/command.h"

/* Ends with the script or the command, so other flags go in first. */
void agent_arguments_add(struct args *args, const Dt__JobSpec *spec, const char *code_folder,
                         struct strings *words);
