/* Commands as they may be shown and kept: without what looks like a secret. */
#pragma once

#include "common/pool.h"

/* Hides what follows a name such as --api-key, a URL's login and query, and the value of any
 * variable of `env` with such a name. `before` is the word before, or "". */
const char *redact_word(struct pool *pool, const struct strings *env, const char *before,
                        const char *word);
/* Quoted for a shell. */
char *redact_command(struct pool *pool, const struct strings *env, const struct strings *words);
