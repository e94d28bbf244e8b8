/* Commands as they may be shown and kept: without what looks like a secret. */
#pragma once

#include "common/pool.h"

/* Hides what follows a name such as --api-key, a URL's login and query, and the value of any
 * variable of `env` with such a name. `before` is the word before, or "". */
const char *redact_word(struct pool *pool, const struct strings *env, const char *before,
                        const char *word);

enum text_kind {
    SHELL_TEXT,
    SOURCE_TEXT /* in which only a value that looks random is hidden */
};

/* The same inside a text, for `--token VALUE`, `TOKEN=VALUE` and `"api_key": "VALUE"`. */
const char *redact_named_values(struct pool *pool, const char *text, enum text_kind kind);
/* Quoted for a shell. */
char *redact_command(struct pool *pool, const struct strings *env, const struct strings *words);
