/* What programs start from: the variables, shell functions, limits and umask of a login.
 *
 * An agent started over SSH or at boot has little of that: conda and virtual environments are
 * usually activated only in the start-up files of interactive shells. So it asks such a shell. */
#pragma once

#include "agent/login/ask.h"
#include "common/pool.h"

struct login_env;

/* The functions are kept in a file in `state_folder`, which BASH_ENV names. */
struct login_env *login_env_new(enum login_need need, const char *state_folder);
/* A copy of the variables, in `pool`. Asks the shell again if its start-up files have changed.
 * Every program that is started afterwards has the login's limits and umask. */
struct strings login_env_get(struct login_env *login, struct pool *pool);
/* Why the last answer was less than a login gets, or NULL. */
const char *login_env_problem(struct login_env *login, struct pool *pool);
void login_env_forget(struct login_env *login);
