/* What NCCL and Gloo need in order to keep a long link full. */
#pragma once

#include "agent/worker/contract.h"

/* Adds nothing if the nodes are close, and changes no value that the user has chosen. */
void far_nodes_tune(struct pool *pool, struct strings *env, const Dt__JobSpec *job,
                    const struct placement *place);
