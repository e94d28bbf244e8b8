/* Taking secrets out of text that is kept beside a run's results, which people pass on. */
#pragma once

#include "common/pool.h"

/* In all of these `masked` has the values that are known to be secret. */
const char *secrets_hide_in_line(struct pool *pool, const char *line, const struct strings *masked);
struct strings secrets_hide_in_words(struct pool *pool, const struct strings *words,
                                     const struct strings *masked);
/* Quoted for a shell. */
char *secrets_hide_in_command(struct pool *pool, const struct strings *words,
                              const struct strings *masked);
