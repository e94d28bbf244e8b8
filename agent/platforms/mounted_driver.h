/* Vertex AI, like GKE, mounts NVIDIA's driver in a container and tells nothing where it is. */
#pragma once

#include "common/pool.h"

/* Adds its programs and libraries to this process's paths. Call before any thread starts. */
void mounted_driver_add_to_paths(struct pool *pool);
