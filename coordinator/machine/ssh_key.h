/* The user's SSH key, for providers that must be told which one to let in. */
#pragma once

#include "common/err.h"
#include "coordinator/base/checkup.h"

/* The path of the private key: `chosen`, $DTRAIN_SSH_KEY, or the first of the usual ones in
 * ~/.ssh. NULL if there is none. */
const char *ssh_key_find(struct pool *pool, const char *chosen);
/* "TYPE BASE64" from the .pub file beside it, with nothing that a shell would read specially. */
const char *ssh_key_public(struct pool *pool, const char *chosen, struct dt_err *err);
/* Whether ssh can use it without asking for a passphrase. */
bool ssh_key_is_unlocked(const char *chosen, const char *public_key);
/* Before renting: fails if there is none to let in, and warns if ssh would ask for a passphrase. */
int ssh_key_check(const char *chosen, struct dt_err *err);
void ssh_key_examine(const char *chosen, struct checkup *checkup);
