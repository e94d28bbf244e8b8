/* What differs between shells: how one is made to tell its state, and how bash calls its
 * functions. */
#pragma once

#include "common/buf.h"
#include "common/pool.h"

enum dialect {
    DIALECT_PLAIN, /* any other, of which only the variables are taken */
    DIALECT_BASH,
    DIALECT_ZSH,
    DIALECT_CSH,
    DIALECT_FISH,
};

enum dialect dialect_of(const char *shell);
/* A script for the shell to source, which pipes its functions into `tell-login`. A csh needs none,
 * as it is interactive only while it reads commands from stdin. */
const char *dialect_telling_script(enum dialect dialect);
/* A start-up file that has the shell source that script before an `exec` or an `exit`, or NULL. */
const char *dialect_watching_script(enum dialect dialect);

/* Appends bash code that defines the functions which `shell` has listed. */
void dialect_add_functions(const char *shell, const char *listed, struct buf *out);
