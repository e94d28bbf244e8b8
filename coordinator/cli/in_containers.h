#pragma once

#include "coordinator/cli/command.h"

/* `dtrain launch -b local`. Returns the job's exit code. */
int launch_in_containers(struct args *args, struct dt_err *err);
