#pragma once

#include "coordinator/machine/provider.h"

/* Sets the user and the route of a machine whose id is [USER@]HOST[:PORT]. */
int ssh_address_read(struct pool *pool, struct machine *machine, struct dt_err *err);
