/* The environment that programs start from.
 *
 * An agent started over SSH has a bare one: conda and virtual environments are usually activated
 * only in the start-up files of interactive shells. So the agent asks such a shell. */
#pragma once

#include "common/pool.h"

#define PRINT_ENV_COMMAND "print-env"

struct login_env;

/* If `ask_shell` is false, the agent's own environment is used as it is. */
struct login_env *login_env_new(bool ask_shell);
/* A copy, in `pool`. Asks the shell again if its start-up files have changed. */
struct strings login_env_get(struct login_env *login, struct pool *pool);
void login_env_forget(struct login_env *login);

/* What the shell runs to answer. */
int login_env_print(void);
