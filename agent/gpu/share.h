/* Which of a machine's GPUs belong to this node. */
#pragma once

#include "agent/gpu/smi.h"

/* This node is number `index` of `count` that divide one machine. */
struct gpu_share {
    uint32_t index, count;
};

bool gpu_share_parse(const char *text, struct gpu_share *share); /* "1/4" */

/* Narrows `list` to what CUDA_VISIBLE_DEVICES in `env` allows, then to an equal share of that, and
 * makes `env` say so. With fewer GPUs than nodes, no node gets any. */
void gpu_share_apply(struct pool *pool, struct gpu_share share, struct gpu_list *list,
                     struct strings *env);
