#include "coordinator/cluster_record.h"

#include "coordinator/home.h"
#include "coordinator/json.h"

#define RECORD_PATH "clusters/%s/cluster.json"

static const char *copy_text(struct pool *pool, const cJSON *json, const char *key)
{
    const char *text = json_text(json, key, NULL);
    return text ? pool_string(pool, text) : NULL;
}

static struct want read_want(struct pool *pool, const cJSON *json)
{
    struct want want = {
        .ssh_key = copy_text(pool, json, "ssh_key"),
        .gpu_name = copy_text(pool, json, "gpu"),
        .region = copy_text(pool, json, "region"),
        .image = copy_text(pool, json, "image"),
        .gpus = (int64_t)MIN(json_number(json, "gpus", 0), 1024),
        .vram_gb = json_number(json, "vram", 0),
        .max_price = json_number(json, "max_price", 0),
        .min_reliability = json_number(json, "min_reliability", 0),
        .disk_gb = json_number(json, "disk", 0),
        .spot = cJSON_IsTrue(json_get(json, "spot")),
        .bid = json_number(json, "bid", 0),
    };
    const cJSON *name;
    cJSON_ArrayForEach (name, json_get(json, "names"))
        if (cJSON_IsString(name))
            strings_add(pool, &want.names, pool_string(pool, name->valuestring));
    return want;
}

static void write_want(cJSON *json, const struct want *want)
{
    json_add_text(json, "ssh_key", want->ssh_key);
    json_add_text(json, "gpu", want->gpu_name);
    json_add_text(json, "region", want->region);
    json_add_text(json, "image", want->image);
    json_add_number(json, "gpus", (double)want->gpus);
    json_add_number(json, "vram", want->vram_gb);
    json_add_number(json, "max_price", want->max_price);
    json_add_number(json, "min_reliability", want->min_reliability);
    json_add_number(json, "disk", want->disk_gb);
    cJSON_AddBoolToObject(json, "spot", want->spot);
    json_add_number(json, "bid", want->bid);
    json_add_texts(json, "names", &want->names);
}

int cluster_record_load(struct pool *pool, const char *cluster, struct cluster_record *record,
                        struct dt_err *err)
{
    AUTO(json_free) cJSON *json = json_load(home_path(pool, RECORD_PATH, cluster), err);
    *record = (struct cluster_record){
        .provider = copy_text(pool, json, "provider"),
        .destroyed = cJSON_IsTrue(json_get(json, "destroyed")),
        .renting = cJSON_IsTrue(json_get(json, "renting")),
        .has_want = json_get(json, "want"),
        .want = read_want(pool, json_get(json, "want")),
        .accepted_code_bytes = json_number(json, "accepted_code_bytes", 0),
    };
    return json || err->code == DT_ENOTFOUND ? 0 : -1;
}

int cluster_record_save(const char *cluster, const struct cluster_record *record,
                        struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_text(json, "provider", record->provider);
    cJSON_AddBoolToObject(json, "destroyed", record->destroyed);
    cJSON_AddBoolToObject(json, "renting", record->renting);
    json_add_number(json, "accepted_code_bytes", record->accepted_code_bytes);
    if (record->has_want)
        write_want(json_add_object(json, "want"), &record->want);
    return json_save(home_path(&pool, RECORD_PATH, cluster), json, err);
}
