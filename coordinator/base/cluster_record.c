#include "coordinator/base/cluster_record.h"

#include "coordinator/base/home.h"
#include "coordinator/base/json.h"

#define RECORD_PATH "clusters/%s/" CLUSTER_RECORD

int cluster_record_load(struct pool *pool, const char *cluster, struct cluster_record *record,
                        struct dt_err *err)
{
    AUTO(json_free) cJSON *json = json_load(home_path(pool, RECORD_PATH, cluster), err);
    *record = (struct cluster_record){
        .provider = json_copy_text(pool, json, "provider"),
        .destroyed = cJSON_IsTrue(json_get(json, "destroyed")),
        .renting = cJSON_IsTrue(json_get(json, "renting")),
        .ssh_key = json_copy_text(pool, json, "ssh_key"),
        .accepted_code_bytes = json_number(json, "accepted_code_bytes", 0),
    };
    return json || err->code == DT_ENOTFOUND ? 0 : -1;
}

int cluster_record_save(const char *cluster, const struct cluster_record *record,
                        struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    return cluster_record_write(home_path(&pool, RECORD_PATH, cluster), record, err);
}

int cluster_record_write(const char *path, const struct cluster_record *record, struct dt_err *err)
{
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_text(json, "provider", record->provider);
    cJSON_AddBoolToObject(json, "destroyed", record->destroyed);
    cJSON_AddBoolToObject(json, "renting", record->renting);
    json_add_number(json, "accepted_code_bytes", record->accepted_code_bytes);
    json_add_text(json, "ssh_key", record->ssh_key);
    return json_save(path, json, err);
}
