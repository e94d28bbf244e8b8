/* Whether a command looks as if it starts torchrun, `accelerate launch` or `deepspeed`. */
#pragma once

#include "agent/worker/process.h"

/* It goes by the command's words, its Makefile, and the shell scripts that those name. A wrong yes
 * only delays the other workers: see launches.h. */
bool launcher_is_mentioned(const struct process_spec *command);
