#pragma once

#include "coordinator/cli/command.h"
#include "coordinator/supervise/supervisor.h"

/* Supervises until the end, or with --detach leaves that to a process of its own. `lock` is from
 * run_lock(), and is closed. */
int supervise_as_asked(struct args *args, struct supervision supervision, int *lock,
                       struct dt_err *err);
