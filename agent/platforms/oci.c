/* OCI Data Science's multi-node jobs. Their file of addresses may come late, or in pieces. */
#include "agent/platforms/platform.h"

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "storage/json.h"

#define ADDRESSES_VARIABLE "CLUSTER_NODES_METADATA_FILE"

enum {
    LEAD_PORT = 29400
};

static bool is_zero(const json_t *rank)
{
    return json_is_string(rank) ? text_equal(json_string_value(rank), "0")
                                : json_is_number(rank) && json_number_value(rank) == 0;
}

static char *find_lead(struct pool *pool)
{
    AUTO(buf_free) struct buf text = {0};
    if (file_read_text(env_own(ADDRESSES_VARIABLE), PLATFORM_JSON_LIMIT, &text,
                       &(struct dt_err){0}) < 0)
        return NULL;
    AUTO(json_release) json_t *nodes = json_loads(buf_text(&text), 0, NULL);
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        const char *address = json_string_value(json_object_get(node, "IPAddress"));
        if (address && *address && is_zero(json_object_get(node, "Rank")))
            return pool_string(pool, address);
    }
    return NULL;
}

int oci_find(struct pool *pool, struct place *place, struct dt_err *err)
{
    if (!env_own(ADDRESSES_VARIABLE))
        return 0;
    *place = (struct place){"OCI", .lead_host = find_lead(pool), .lead_port = LEAD_PORT,
                            .job_id = env_own("JOB_OCID")};
    if (platform_count(env_own("INITIAL_CLUSTER_SIZE") ? "INITIAL_CLUSTER_SIZE" : "NODE_COUNT",
                       &place->nodes, err) < 0)
        return -1;
    return platform_count("NODE_RANK", &place->rank, err);
}

int oci_alone_find(struct pool *pool, struct place *place, struct dt_err *err)
{
    (void)pool, (void)err;
    if (env_own("JOB_RUN_OCID"))
        *place = (struct place){"OCI", .nodes = 1, .job_id = env_own("JOB_OCID")};
    return 0;
}
