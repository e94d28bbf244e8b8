/* Asking nvidia-smi, and reading its answer. */
#pragma once

#include "proto/message.h"

struct gpu_list {
    Dt__Gpu **gpus;
    size_t count;
    const char *error; /* NULL if all is well, or if there is no nvidia-smi */
};

/* Which fields to ask for, one bit each. Drivers differ in the ones that they know. */
#define SMI_ALL_FIELDS UINT32_MAX

char *smi_query_argument(struct pool *pool, uint32_t fields);
/* After a query failed with this output: fewer fields to try, or the same if that cannot help. */
uint32_t smi_fewer_fields(uint32_t fields, const char *output);
/* Lines that are not a GPU's row become the list's error. */
struct gpu_list smi_parse(struct pool *pool, uint32_t fields, const char *output);
/* One of which nothing is known yet. */
Dt__Gpu *gpu_new(struct pool *pool);
