/* The train.yaml of Oracle's `ads opctl`. Values are taken as written. */
#pragma once

#include "coordinator/submit/platform.h"

struct train_file {
    const char *framework, *image, *work_dir, *entry_point;
    int64_t nodes, parameter_servers; /* the first counts the second too */
    struct strings args, env;
    struct strings main_env, worker_env, ps_env; /* for that role alone */

    /* The infrastructure: NULL or 0 where it is not given. */
    const char *title, *project, *compartment;
    double disk_gb;
    struct settings settings;
    struct job_extras extras;

    struct strings unread; /* a line for each setting that has no effect */
};

int train_file_read(struct pool *pool, const char *path, struct train_file *file,
                    struct dt_err *err);
/* As the main node has it. NULL if it is unset or empty. */
const char *train_file_variable(const struct train_file *file, const char *name);
/* ads takes the infrastructure's keys in this form too. */
const char *train_file_snake_case(struct pool *pool, const char *key);
/* Of an info.yaml, into which the output of `opctl run` was saved. */
const char *info_file_read_job(struct pool *pool, const char *path, struct dt_err *err);
