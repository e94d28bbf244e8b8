/* `dtrain launch -b local`: from a job's settings to containers on this machine. */
#pragma once

#include "lib/settings/settings.h"

/* Returns the job's exit code, or -1. */
int launch_in_containers(struct pool *pool, const struct settings *settings, struct dt_err *err);
