/* A job on this machine, with a container for each node. They share its network and the source. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

#define CONTAINER_CODE "/code"

struct container_job {
    const char *engine, *image, *source_folder;
    int64_t nodes, workers;      /* the latter: 0 for one for each GPU, or one */
    struct strings env, secrets; /* NAME=value; the second stay out of command lines */
    struct strings mounts;       /* HERE:THERE[:ro] */
    struct strings arguments;    /* for `dtrain-agent run`, after those that place it */
};

/* Shows their output until all have ended. Returns the job's exit code. */
int containers_run(const struct container_job *job, struct dt_err *err);
