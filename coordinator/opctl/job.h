/* A train.yaml as a job. */
#pragma once

#include "coordinator/image/settings.h"
#include "coordinator/opctl/train_file.h"
#include "coordinator/submit/platform.h"

/* Adds the main node's variables, and the arguments of `dtrain-agent run`. */
void opctl_add_command(struct pool *pool, const struct train_file *file, struct strings *env,
                       struct strings *arguments);
/* Fills in all but the id, for OCI. */
int opctl_describe(struct pool *pool, const struct train_file *file, const char *image,
                   struct submission *submission, struct dt_err *err);
/* Those that become flags of the agent. */
int opctl_check_variables(const struct train_file *file, struct dt_err *err);
/* Where ads would sync to, as --results-store has it. NULL if the file names no bucket. */
const char *opctl_choose_store(struct pool *pool, const struct train_file *file);
/* Builds and pushes, as far as -nobuild and -nopush allow. */
int opctl_prepare_image(const struct image_choices *image, struct dt_err *err);
