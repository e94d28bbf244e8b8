#include "coordinator/providers/want.h"

#include <sodium.h>
#include <string.h>

#include "common/units.h"
#include "coordinator/json.h"

#define BASE64 sodium_base64_VARIANT_URLSAFE_NO_PADDING

bool want_is_by_name(const struct want *want, bool provider_bills)
{
    int64_t id;
    for (size_t i = 0; provider_bills && i < want->names.count; i++)
        if (!parse_count(want->names.items[i], &id))
            return false;
    return want->names.count > 0;
}

static struct want read_want(struct pool *pool, const cJSON *json)
{
    struct want want = {
        .gpu_name = json_copy_text(pool, json, "gpu"),
        .region = json_copy_text(pool, json, "region"),
        .image = json_copy_text(pool, json, "image"),
        .gpus = (int64_t)MAX(MIN(json_number(json, "gpus", 0), 1024), 0),
        .vram_gb = json_number(json, "vram", 0),
        .max_price = json_number(json, "max_price", 0),
        .min_reliability = json_number(json, "min_reliability", 0),
        .disk_gb = json_number(json, "disk", 0),
        .spot = cJSON_IsTrue(json_get(json, "spot")),
        .bid = json_number(json, "bid", 0),
        .hours = json_number(json, "hours", 0),
        .run_slots = (int64_t)MAX(MIN(json_number(json, "slots", 0), 1e6), 0),
        .run_on_demand_limit = json_number(json, "on_demand", 0),
    };
    const cJSON *name;
    cJSON_ArrayForEach (name, json_get(json, "names"))
        if (cJSON_IsString(name))
            strings_add(pool, &want.names, pool_string(pool, name->valuestring));
    return want;
}

static void write_want(cJSON *json, const struct want *want)
{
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
    json_add_number(json, "hours", want->hours);
    json_add_number(json, "slots", (double)want->run_slots);
    json_add_number(json, "on_demand", want->run_on_demand_limit);
    json_add_texts(json, "names", &want->names);
}

char *want_encode(struct pool *pool, const struct want *want)
{
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    write_want(json, want);
    char *text = cJSON_PrintUnformatted(json);
    size_t size = text ? strlen(text) : 0, room = sodium_base64_ENCODED_LEN(size, BASE64);
    char *encoded = sodium_bin2base64(pool_alloc(pool, room), room, (uint8_t *)text, size, BASE64);
    cJSON_free(text);
    return encoded;
}

struct want want_decode(struct pool *pool, const char *encoded)
{
    size_t room = strlen(encoded);
    char *text = pool_alloc(pool, room + 1);
    if (sodium_base642bin((uint8_t *)text, room, encoded, room, NULL, NULL, NULL, BASE64) != 0)
        return (struct want){0};
    AUTO(json_free) cJSON *json = cJSON_Parse(text);
    return read_want(pool, json);
}
