#include "coordinator/machine/requirements.h"

#include <math.h>
#include <sodium.h>
#include <string.h>

#include "common/units.h"
#include "coordinator/base/json.h"
#include "coordinator/machine/ssh_key.h"

#define BASE64 sodium_base64_VARIANT_URLSAFE_NO_PADDING

struct requirements requirements_from_settings(struct pool *pool, const struct settings *settings)
{
    bool is_percentage = settings->min_reliability > 1;
    return (struct requirements){
        .count = settings->given.nodes ? settings->nodes.most : 0,
        .names = settings->names,
        .ssh_key = settings->ssh_key ? ssh_key_find(pool, settings->ssh_key) : NULL,
        .gpu_name = settings->gpu,
        .region = settings->region,
        .image = settings->image,
        .gpus = settings->gpus,
        .vram_gb = settings->vram_gb,
        .max_price = settings->max_price,
        .min_reliability = settings->min_reliability / (is_percentage ? 100 : 1),
        .disk_gb = settings->disk_gb,
        .spot = settings->spot || settings->bid > 0,
        .bid = settings->bid,
        .hours = settings->max_hours,
    };
}

bool requirements_are_by_name(const struct requirements *requirements, bool provider_bills)
{
    int64_t id;
    for (size_t i = 0; provider_bills && i < requirements->names.count; i++)
        if (!parse_count(requirements->names.items[i], &id))
            return false;
    return requirements->names.count > 0;
}

static struct requirements read_requirements(struct pool *pool, const cJSON *json)
{
    struct requirements requirements = {
        .providers = json_copy_text(pool, json, "providers"),
        .gpu_name = json_copy_text(pool, json, "gpu"),
        .region = json_copy_text(pool, json, "region"),
        .image = json_copy_text(pool, json, "image"),
        .gpus = (int64_t)MAX(MIN(json_number(json, "gpus", 0), 1024), 0),
        .vram_gb = json_number(json, "vram", 0),
        .max_price = json_number(json, "max_price", 0),
        .min_reliability = json_number(json, "min_reliability", 0),
        .disk_gb = json_number(json, "disk", 0),
        .spot = cJSON_IsTrue(json_get(json, "spot")),
        .keeps_disk = cJSON_IsTrue(json_get(json, "keeps_disk")),
        .bid = json_number(json, "bid", 0),
        .hours = json_number(json, "hours", 0),
        .data_gb = json_number(json, "data", 0),
        .traffic_gb_per_hour = json_number(json, "traffic", 0),
        .run_slots = (int64_t)MAX(MIN(json_number(json, "slots", 0), 1e6), 0),
        .run_on_demand_limit = json_number(json, "on_demand", 0),
    };
    const cJSON *name;
    cJSON_ArrayForEach (name, json_get(json, "names"))
        if (cJSON_IsString(name))
            strings_add(pool, &requirements.names, pool_string(pool, name->valuestring));
    return requirements;
}

static void write_requirements(cJSON *json, const struct requirements *requirements)
{
    json_add_text(json, "providers", requirements->providers);
    json_add_text(json, "gpu", requirements->gpu_name);
    json_add_text(json, "region", requirements->region);
    json_add_text(json, "image", requirements->image);
    json_add_number(json, "gpus", (double)requirements->gpus);
    json_add_number(json, "vram", requirements->vram_gb);
    json_add_number(json, "max_price", requirements->max_price);
    json_add_number(json, "min_reliability", requirements->min_reliability);
    json_add_number(json, "disk", requirements->disk_gb);
    cJSON_AddBoolToObject(json, "spot", requirements->spot);
    if (requirements->keeps_disk)
        cJSON_AddTrueToObject(json, "keeps_disk");
    json_add_number(json, "bid", requirements->bid);
    json_add_number(json, "hours", requirements->hours);
    json_add_number(json, "data", ceil(requirements->data_gb));
    json_add_number(json, "traffic", round(requirements->traffic_gb_per_hour));
    json_add_number(json, "slots", (double)requirements->run_slots);
    json_add_number(json, "on_demand", requirements->run_on_demand_limit);
    json_add_texts(json, "names", &requirements->names);
}

char *requirements_encode(struct pool *pool, const struct requirements *requirements)
{
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    write_requirements(json, requirements);
    char *text = cJSON_PrintUnformatted(json);
    size_t size = text ? strlen(text) : 0, room = sodium_base64_ENCODED_LEN(size, BASE64);
    char *encoded = sodium_bin2base64(pool_alloc(pool, room), room, (uint8_t *)text, size, BASE64);
    cJSON_free(text);
    return encoded;
}

struct requirements requirements_decode(struct pool *pool, const char *encoded)
{
    size_t room = strlen(encoded);
    char *text = pool_alloc(pool, room + 1);
    if (sodium_base642bin((uint8_t *)text, room, encoded, room, NULL, NULL, NULL, BASE64) != 0)
        return (struct requirements){0};
    AUTO(json_free) cJSON *json = cJSON_Parse(text);
    return read_requirements(pool, json);
}
