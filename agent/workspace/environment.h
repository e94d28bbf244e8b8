/* The Python environment that a setup has made or activated, which all that follows then uses. */
#pragma once

#include "agent/workspace/workspace.h"

/* The command, changed so that its shell tells at the end what it has activated. */
const char *environment_ask_shell(struct workspace *workspace, struct pool *pool,
                                  const char *command);
/* After a setup that began at `began_at` with these variables. Returns the folder, or NULL. */
const char *environment_find(struct workspace *workspace, struct pool *pool, const char *command,
                             const struct strings *env, int64_t began_at);
/* Does nothing unless it was this command that made one. */
void environment_activate(struct workspace *workspace, struct pool *pool, const char *command,
                          struct strings *env);
