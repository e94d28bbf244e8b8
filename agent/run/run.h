/* `dtrain-agent run`: one node of one job, with no coordinator and no owner. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

/* `argv` follows the command's name, and `executable` runs this same program. Returns the exit
 * code, or -1. */
int agent_run(struct pool *pool, char **argv, const char *executable, struct dt_err *err);
