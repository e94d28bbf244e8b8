/* The train.yaml of Oracle's `ads opctl`. Values are taken as written. Keys that we have no use for
 * are passed over. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

struct train_file {
    const char *framework, *image, *work_dir, *entry_point;
    int64_t nodes;
    struct strings args, env;
    struct strings main_env, worker_env; /* for that role alone */

    /* The infrastructure: NULL or 0 where it is not given. */
    const char *title, *shape, *project, *compartment, *subnet, *log_group, *log;
    double disk_gb, cpus, memory_gb;
};

int train_file_read(struct pool *pool, const char *path, struct train_file *file,
                    struct dt_err *err);
