/* For the commands that begin a run on machines. */
#pragma once

#include "coordinator/cli/shared/command.h"
#include "coordinator/start/launch.h"

/* The launch's settings are filled in from `args`. Returns the exit code, or -1. */
int launch_and_supervise(struct args *args, struct launch launch, struct dt_err *err);
