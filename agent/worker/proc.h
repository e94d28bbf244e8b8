/* Finding processes through /proc. */
#pragma once

#include <sys/types.h>

#include "common/base.h"

/* Every program that the agent runs has "NODE_ID.SERIAL." in this variable. */
#define MARKER_VARIABLE "DTRAIN_MARKER"

/* Returns false if there is no /proc. */
bool proc_each_child(void (*visit)(void *context, pid_t pid), void *context);
/* Kills every process whose marker starts with `prefix`, and waits briefly for them to go. */
void proc_sweep(const char *prefix);
/* How many processes the kernel has killed for lack of memory. */
int64_t proc_oom_kills(void);
