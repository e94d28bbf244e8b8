/* Building and publishing an image whose choices are settled. */
#pragma once

#include "coordinator/image/settings.h"

#define AGENT_FOR_IMAGES ".dtrain/dtrain-agent"

/* Writes the agent for dtrain's own processor, unless the file is that already. */
int image_write_agent(const char *path, struct dt_err *err);
/* The context is the current folder, with AGENT_FOR_IMAGES in it. */
int image_build(const char *engine, const struct image_choices *image, struct dt_err *err);
/* After a build from a Dockerfile that does not mention the agent, puts it on top. */
int image_add_agent(const char *engine, const struct image_choices *image, struct dt_err *err);
int image_publish(const char *engine, const struct image_choices *image, struct dt_err *err);
/* Builds it, with the agent, and publishes it under this name alone. */
int image_publish_as(const struct image_choices *image, const char *name, struct dt_err *err);
