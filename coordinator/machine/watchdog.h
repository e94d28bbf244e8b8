/* The part of a rented machine's boot script that every provider shares. */
#pragma once

#include "coordinator/machine/provider.h"

/* Shell commands, for the user's home, that start the agent if it is there and leave watchdog.sh
 * running. The state folder must exist, and hold the provider's `release` if there is one. */
char *watchdog_boot_commands(struct pool *pool, const char *state_folder, const char *agent_flags,
                             const struct slot *slot);
/* An embedded script as it is sent: without indentation, comments, or lines that start with ':'. */
const char *script_without_comments(struct pool *pool, const char *script);
