/* Failures that no restart will mend, and what the user can do about each. */
#pragma once

#include "proto/message.h"

/* From a failed worker's last lines. NULL unless it lacked a module, or a file that the laptop
 * has left out of the code. `workspace` is where it ran. */
const char *advice_on_module(struct pool *pool, const Dt__JobSpec *spec, const char *last_lines);
const char *advice_on_file(struct pool *pool, const Dt__JobSpec *spec, const char *workspace,
                           const char *last_lines);
