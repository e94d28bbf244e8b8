/* Finding the kind of machine that has the GPUs that were asked for. */
#pragma once

#include "common/err.h"
#include "coordinator/machine/requirements.h"

/* A table lists the cheaper first, and ends with a row that has no name. */
struct machine_type {
    const char *name, *gpu;
    int gpus, vram_gb;
    const char *accelerator; /* the API's name for the GPU, where it must be told */
};

bool requirements_has_gpus(const struct requirements *requirements);
/* The first with the wanted GPU and memory. It has --gpus of them, or else as few as can be. */
const struct machine_type *machine_type_choose(const struct machine_type *table,
                                               const struct requirements *requirements,
                                               struct dt_err *err);
