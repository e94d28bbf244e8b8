/* Where a platform that starts one agent a node has put this one, by its variables. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

#define PLATFORM_JSON_LIMIT MIB

struct place {
    const char *platform; /* NULL if none has */
    int64_t nodes, rank;
    const char *lead_host; /* NULL while the platform has not said yet: ask again */
    int64_t lead_port;
    const char *job_id;  /* or NULL */
    int64_t least_nodes; /* below `nodes` if they may come and go; or 0 */
    bool job_is_over;    /* before this node had a place in it */
    bool ends_with_lead; /* the platform kills the other nodes when node 0 has exited */
};

int place_from_platform(struct pool *pool, struct place *place, struct dt_err *err);

/* One for each platform. Each leaves `place` alone if its variables are not there. */
int vertex_find(struct pool *pool, struct place *place, struct dt_err *err);
int oci_find(struct pool *pool, struct place *place, struct dt_err *err);
int oci_alone_find(struct pool *pool, struct place *place, struct dt_err *err);
int slurm_find(struct pool *pool, struct place *place, struct dt_err *err);
int indexed_job_find(struct pool *pool, struct place *place, struct dt_err *err);
int pytorch_job_find(struct pool *pool, struct place *place, struct dt_err *err);

/* Reads a whole number. One that is unset leaves `value` alone. */
int platform_count(const char *variable, int64_t *value, struct dt_err *err);
