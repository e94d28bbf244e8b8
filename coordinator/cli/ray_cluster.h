/* `rent -f`: what `ray up` would do with the file, short of starting Ray. */
#pragma once

#include "coordinator/cli/command.h"
#include "coordinator/providers/aws/ray_file.h"

/* Reads the file into those flags that were not given. */
int ray_cluster_adopt(struct args *args, struct ray_file *file, struct dt_err *err);
/* Copies its files to the machines that have just come up, and runs its commands there. */
int ray_cluster_prepare(const char *path, const struct ray_file *file, struct renter *renter,
                        struct dt_err *err);
