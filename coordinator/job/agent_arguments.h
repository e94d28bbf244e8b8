/* From a job's settings to the flags of `dtrain-agent run`. */
#pragma once

#include "lib/settings/job_settings.h"

/* The webhook is a secret, and so reaches the agents as one. */
void agent_secrets_add(struct pool *pool, Dt__JobSpec *spec);
/* As the agents are to have them. The caller then withdraws those that its place sees to itself. */
struct settings agent_settings(struct pool *pool, const struct settings *settings,
                               const Dt__JobSpec *spec);
/* Ends with the script or the command, so other flags go in first. */
void agent_arguments_add(struct pool *pool, const struct settings *passed, const Dt__JobSpec *spec,
                         const char *code_folder, struct strings *words);
/* Fails for a --checkpoint-store that the agents would refuse. Reaches nothing. */
int agent_check_store(const Dt__JobSpec *spec, struct dt_err *err);
