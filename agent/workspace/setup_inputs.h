/* Which files of the code a setup has read. No command line tells whether it installs the project,
 * as `pip install .`, `make` or a script that calls either does, so the kernel is asked. */
#pragma once

#include "agent/workspace/workspace.h"

/* It lives in `pool`, and must be ended. */
struct setup_watch *setup_watch_begin(struct workspace *workspace, struct pool *pool);
/* Call often: if the kernel's queue overflows, all of the code counts as read. */
void setup_watch_drain(struct setup_watch *watch);
/* Records what was read, as it is now. False if that could not be done. */
bool setup_watch_end(struct setup_watch *watch);

/* Names a file or folder that is no longer as setup left it, or returns NULL. */
const char *setup_inputs_find_change(struct workspace *workspace, struct pool *pool);
