/* Finding processes through /proc. */
#pragma once

#include <sys/types.h>

#include "common/pool.h"

/* Every program that the agent runs has "NODE_ID.SERIAL." in this variable. */
#define MARKER_VARIABLE "DTRAIN_MARKER"

char *proc_read(struct pool *pool, pid_t pid, const char *name); /* "" if it cannot be */
/* Visits the process, and then all below it. */
void proc_each_in_tree(pid_t pid, void (*visit)(void *context, pid_t pid), void *context);
/* Returns false if there is no /proc. */
bool proc_each_child(void (*visit)(void *context, pid_t pid), void *context);
/* Kills every process whose marker starts with `prefix`, and waits briefly for them to go. */
void proc_sweep(const char *prefix);
/* How many processes the kernel has killed for lack of memory. */
int64_t proc_oom_kills(void);
