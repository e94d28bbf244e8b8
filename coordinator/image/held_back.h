/* Keeping private keys and credential files out of an image, which may be published. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

/* Adds the engine's flags that name the Dockerfile and, if the current folder has such files, leave
 * them out of the context. */
int held_back_add_flags(struct pool *pool, const char *engine, const char *dockerfile,
                        struct strings *argv, struct dt_err *err);
