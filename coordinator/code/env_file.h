/* Files of NAME=value lines, as dotenv reads them. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

/* Both add "NAME=value" to `env`. An error gives the line's number but never its text. */
int env_file_parse(struct pool *pool, const char *text, struct strings *env, struct dt_err *err);
int env_file_read(struct pool *pool, const char *path, struct strings *env, struct dt_err *err);
