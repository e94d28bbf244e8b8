#include "agent/platforms/platform.h"

#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "lib/job/job_state.h"

enum {
    MASTER_PORT = 29500
};

int platform_count(const char *variable, int64_t *value, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *text = env_own(variable);
    if (text && !parse_count(text_trim(pool_string(&pool, text)), value))
        return dt_fail(err, DT_EUSAGE, NULL, "%s must be a whole number, not '%.80s'", variable,
                       text);
    return 0;
}

static int variables_find(struct pool *pool, struct place *place, struct dt_err *err)
{
    if (!env_own("MASTER_ADDR") || !env_own("NNODES"))
        return 0;
    *place = (struct place){"MASTER_ADDR and NNODES", .lead_port = MASTER_PORT};
    place->lead_host = text_trim(pool_string(pool, env_own("MASTER_ADDR")));
    if (platform_count("NNODES", &place->nodes, err) < 0 ||
        platform_count("MASTER_PORT", &place->lead_port, err) < 0)
        return -1;
    return platform_count(env_own("NODE_RANK") ? "NODE_RANK" : "RANK", &place->rank, err);
}

int place_from_platform(struct pool *pool, struct place *place, struct dt_err *err)
{
    /* Vertex AI sets the plain variables too, and a script may set them within a Slurm job. */
    int (*const finders[])(struct pool *, struct place *, struct dt_err *) = {
        vertex_find, oci_find,         indexed_job_find, variables_find,
        slurm_find,  pytorch_job_find, oci_alone_find};
    *place = (struct place){0};
    for (size_t i = 0; i < COUNT_OF(finders) && !place->platform; i++)
        if (finders[i](pool, place, err) < 0)
            return -1;
    if (place->platform &&
        (place->nodes < 1 || place->nodes > JOB_NODE_LIMIT || place->rank >= place->nodes))
        return dt_fail(
            err, DT_EUSAGE, NULL,
            "by %s this is node %lld of %lld; ranks start at 0, and a job may have %d nodes",
            place->platform, (long long)place->rank, (long long)place->nodes, JOB_NODE_LIMIT);
    return 0;
}
