/* Getting programs/sitecustomize.py into a worker's Python, for Lightning's default bar. */
#pragma once

#include "agent/worker/process.h"

/* Puts it on the PYTHONPATH of a command that runs Python, and leaves any other alone. A job can do
 * without it, so this never fails. */
void bar_hook_add(struct pool *pool, const char *state_folder, struct process_spec *spec);
