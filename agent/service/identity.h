/* A node's permanent id and credentials, which it makes for itself. */
#pragma once

#include "proto/message.h"

Dt__StoredIdentity *identity_create(struct pool *pool, struct dt_err *err);
/* DT_ENOTFOUND if the folder holds none. */
Dt__StoredIdentity *identity_load(struct pool *pool, const char *state_folder, struct dt_err *err);
int identity_save(Dt__StoredIdentity *identity, const char *state_folder, struct dt_err *err);
