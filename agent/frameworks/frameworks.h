/* How frameworks other than PyTorch are started. docs/reference/agent.md says what each gets. */
#pragma once

#include "agent/worker/contract.h"

/* How many processes a node runs, where PyTorch would have `workers`. */
uint32_t framework_count_processes(Dt__Framework framework, size_t position, uint32_t workers);
/* Whether the first process on the lead is the script, and all the others only serve it. */
bool framework_has_driver(const Dt__JobSpec *job);
/* Turns what PyTorch's worker would get into what this framework's does. */
void framework_adapt(struct pool *pool, const Dt__JobSpec *job, const struct placement *place,
                     const struct process_spec *shared, uint32_t local_rank,
                     struct process_spec *process);
