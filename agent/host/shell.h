/* Finding programs, and a shell, as a worker's environment has them. */
#pragma once

#include "common/pool.h"

/* The first of `names` to be found, going through the folders of PATH in order; or NULL. */
char *path_search(struct pool *pool, const struct strings *env, const char *const *names);
/* The arguments that run `command` under bash, or under sh where there is none. */
struct strings shell_argv(struct pool *pool, const struct strings *env, const char *command);
