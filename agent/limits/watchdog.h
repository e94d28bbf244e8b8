/* The agent's side of the watchdog that a rented machine's boot script leaves running. Each starts
 * the other again. Where there is no watchdog these do nothing. */
#pragma once

#include <sys/types.h>

#include "common/pool.h"

struct watchdog {
    const char *folder; /* NULL if there is none */
    pid_t own;          /* if this agent had to start it */
};

struct watchdog watchdog_find(const char *state_folder);
/* Call every two seconds while the agent is well. */
void watchdog_feed(struct watchdog *watchdog);
/* Before a clean exit: whichever agent comes next may be one that does not feed it. */
void watchdog_take_leave(const struct watchdog *watchdog);

/* Whether it is to stop the machine when the agent cannot be brought back. */
void watchdog_arm(const struct watchdog *watchdog, bool is_armed);
/* When it last saw somebody at work over SSH, on the files' clock; or 0. */
int64_t watchdog_used_by_hand_at(const struct watchdog *watchdog);
