/* Running a shell script on a machine: through the user's own ssh, or here for a local node. */
#pragma once

#include "common/spawn.h"
#include "coordinator/machine/provider.h"

/* Call at the start, with the soft limit that dtrain found before it raised its own. */
void shell_note_descriptor_limit(uint64_t limit);

/* The command that runs `script` under sh, with no terminal and no questions. */
char **shell_command(struct pool *pool, const struct machine *machine, size_t route,
                     const char *script);
/* The same with a terminal if we have one, for a person. */
char **shell_login_command(struct pool *pool, const struct machine *machine, size_t route,
                           const char *script);
/* What a person would type to log in, or NULL for a local node. */
char *shell_suggested_command(struct pool *pool, const struct machine *machine, size_t route);

/* Tries the machine's routes, starting with `*route` and leaving there the one that worked. Fails
 * only if ssh does: the script's own exit code is in `result`. */
int shell_run(const struct machine *machine, size_t *route, const char *script, const void *input,
              size_t input_size, int64_t patience_ms, struct captured *result, struct dt_err *err);
/* Says why ssh or a script failed, from what it wrote to stderr. Returns -1. */
int shell_explain(struct buf *errors, struct dt_err *err);

/* The host that ssh connects to after its configuration, or NULL if it goes through a proxy. */
const char *shell_direct_host(struct pool *pool, const struct machine *machine);
