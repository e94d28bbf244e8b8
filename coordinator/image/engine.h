/* docker or podman: the one that DTRAIN_CONTAINER_ENGINE names, or else the first that works. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

const char *engine_find(struct dt_err *err);
bool engine_has_image(const char *engine, const char *image);
/* As the image sets it, or NULL. */
const char *engine_image_variable(struct pool *pool, const char *engine, const char *image,
                                  const char *name);
/* True only if the registry says so, and not if it cannot be asked. */
bool engine_registry_lacks(const char *engine, const char *image);
/* Shows its output on stderr, and fails unless it succeeds. */
int engine_run(const struct strings *argv, struct dt_err *err);
