/* From launch's flags to those of `dtrain-agent run`. */
#pragma once

#include "coordinator/cli/command.h"

/* The webhook is a secret, and so reaches the agents as one. */
void agent_secrets_add(struct pool *pool, Dt__JobSpec *spec);
/* Ends with the script or the command, so other flags go in first. */
void agent_arguments_add(struct args *args, const Dt__JobSpec *spec, const char *code_folder,
                         struct strings *words);
/* Fails for a --checkpoint-store that the agents would refuse. Reaches nothing. */
int agent_check_store(const Dt__JobSpec *spec, struct dt_err *err);
