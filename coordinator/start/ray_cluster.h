/* `rent -f`: what `ray up` would do with the file, short of starting Ray. */
#pragma once

#include "coordinator/cluster/renter.h"
#include "coordinator/providers/aws/ray_file.h"

/* Reads the file into those settings that were not given. */
int ray_cluster_adopt(struct pool *pool, const char *path, struct settings *settings,
                      struct ray_file *file, struct dt_err *err);
/* Copies its files to the machines that have just come up, and runs its commands there. */
int ray_cluster_prepare(const char *path, const struct ray_file *file, struct renter *renter,
                        struct dt_err *err);
