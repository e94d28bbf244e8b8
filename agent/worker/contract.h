/* What a worker is started with: torchrun's command line and environment, and a little more. */
#pragma once

#include "agent/worker/process.h"
#include "proto/message.h"

#define NODE_INDEX_VARIABLE "DTRAIN_NODE_INDEX"

/* Where this node stands in one attempt. */
struct placement {
    uint32_t attempt, restarts;
    uint32_t position; /* among the job's members */
    uint32_t workers, first_rank, world_size;
    bool mesh;
    uint32_t round_trip_ms; /* the job's longest, and the same on every node */
    const char *master_address;
    uint32_t master_port;
    Dt__Colleague *const *colleagues; /* by position, unless the framework is PyTorch */
    const char *interface;            /* that reaches the master; NULL if unknown */
    const char *error_folder;         /* for TORCHELASTIC_ERROR_FILE */
};

/* Adds what setup, workers and `run` all get from a job: its variables and secrets. */
void contract_add_job_env(struct pool *pool, struct strings *env, const Dt__JobSpec *job);

const char *contract_python(struct pool *pool, const struct strings *env); /* or NULL */
/* The program and its arguments, before ${local_rank} is filled in. */
int contract_command(struct pool *pool, const Dt__JobSpec *job, const struct strings *env,
                     const char *workspace, struct strings *argv, struct dt_err *err);

char *contract_fill_in_local_rank(struct pool *pool, const char *argument, uint32_t local_rank);

/* Turns a copy of what all of this node's workers share into one worker's own. */
struct process_spec contract_for_worker(struct pool *pool, const struct process_spec *shared,
                                        const Dt__JobSpec *job, const struct placement *place,
                                        uint32_t local_rank);
