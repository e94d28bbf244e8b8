/* The variables that a script finds under Oracle's `ads opctl`, and that differ between nodes. */
#pragma once

#include "agent/platforms/platform.h"

#define OPCTL_SYNC_VARIABLE "OCI__SYNC_DIR"

/* Sets them in this process, and makes the synced folder. Call before any thread starts. */
int opctl_set_variables(struct pool *pool, const struct place *place, int64_t parameter_servers,
                        struct dt_err *err);
