/* Vertex AI's CLUSTER_SPEC. The first pool holds the lead alone, and the second the other nodes. */
#include "agent/platforms/platform.h"

#include <string.h>

#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "storage/json.h"

static const char *const lead_pools[] = {"workerpool0", "chief", "master", NULL};
static const char *const member_pools[] = {"workerpool1", "worker", NULL};

/* Sets `*is_ours` if the task is of this pool. */
static const json_t *find_pool(const json_t *spec, const char *const *names, bool *is_ours)
{
    const char *type = json_string_value(json_object_get(json_object_get(spec, "task"), "type"));
    const json_t *hosts = NULL;
    for (*is_ours = false; *names && !hosts; names++) {
        hosts = json_object_get(json_object_get(spec, "cluster"), *names);
        *is_ours = hosts && type && text_equal(type, *names);
    }
    return hosts;
}

int vertex_find(struct pool *pool, struct place *place, struct dt_err *err)
{
    if (!env_own("CLUSTER_SPEC"))
        return 0;
    json_error_t problem;
    AUTO(json_release) json_t *spec = json_loads(env_own("CLUSTER_SPEC"), 0, &problem);
    if (!spec)
        return dt_fail(err, DT_EUSAGE, NULL, "CLUSTER_SPEC is not JSON: %s", problem.text);
    bool leads, is_member;
    const json_t *leads_hosts = find_pool(spec, lead_pools, &leads),
                 *members = find_pool(spec, member_pools, &is_member);
    const char *address = json_string_value(json_array_get(leads_hosts, 0));
    char *host = pool_string(pool, address ? address : ""), *colon = strrchr(host, ':');
    *place = (struct place){"Vertex AI", (int64_t)json_array_size(members) + 1, .lead_host = host,
                            .job_id = env_own("CLOUD_ML_JOB_ID"), .ends_with_lead = true};
    if (json_array_size(leads_hosts) != 1 || !colon || !parse_count(colon + 1, &place->lead_port))
        return dt_fail(err, DT_EUSAGE, NULL, "CLUSTER_SPEC must have one HOST:PORT in workerpool0");
    *colon = '\0';
    const json_t *index = json_object_get(json_object_get(spec, "task"), "index");
    if (!leads && (!is_member || !json_is_integer(index) || json_integer_value(index) < 0 ||
                   json_integer_value(index) > INT32_MAX))
        return dt_fail(err, DT_EUSAGE, "run the agent in the first two pools only",
                       "the task in CLUSTER_SPEC is no replica of workerpool0 or workerpool1");
    place->rank = leads ? 0 : json_integer_value(index) + 1;
    return 0;
}
