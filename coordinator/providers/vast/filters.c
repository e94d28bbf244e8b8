/* What the user asked for, as the filters of a search. */
#include <math.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/base/agent_binary.h"
#include "coordinator/machine/container_image.h"
#include "coordinator/machine/wishes.h"
#include "coordinator/providers/vast/query.h"
#include "coordinator/providers/vast/vast.h"

/* "24 GB" cards report from 22,731 MB up; a 22 GB one reports 22,528. */
#define MB_PER_ADVERTISED_GB 940
#define PORTS_NEEDED 3 /* SSH and the agent's two */

/* How long a rental must last. At its end the machine stops, and cannot be started again. */
#define USUAL_DAYS 7.0
#define DAYS_TO_FETCH 2.0
#define MOST_DAYS 30.0 /* a longer --max-hours is a mere cap, and would leave few offers */
#define LEAST_HOURS 2.0

static void at_least(cJSON *filters, const char *field, double least)
{
    if (least > json_number(json_get(filters, field), "gte", 0))
        query_set(filters, field, "gte", cJSON_CreateNumber(least));
}

static void at_most(cJSON *filters, const char *field, double most)
{
    if (most > 0 && most < json_number(json_get(filters, field), "lte", INFINITY))
        query_set(filters, field, "lte", cJSON_CreateNumber(most));
}

static void among(cJSON *filters, const char *field, struct strings values)
{
    query_set(filters, field, "in",
              cJSON_CreateStringArray((const char *const *)values.items, (int)values.count));
}

static int filter_regions(struct pool *pool, const char *regions, cJSON *filters,
                          struct dt_err *err)
{
    struct strings codes = {0};
    if (wishes_countries(pool, regions, &codes, err) < 0)
        return -1;
    among(filters, "geolocation", codes);
    return 0;
}

/* The service matches names exactly and says nothing of a wrong one, so they are looked up. */
static int filter_gpu_names(struct provider *provider, const char *typed, cJSON *filters,
                            struct dt_err *err)
{
    AUTO(json_free)
    cJSON *reply = vast_call(provider, VAST_PUBLIC, "GET", "/api/v0/gpu_names/unique/", NULL, err);
    if (!reply)
        return -1;
    struct strings known = {0};
    const cJSON *name;
    cJSON_ArrayForEach (name, json_get(reply, "gpu_names"))
        strings_add(provider->pool, &known, cJSON_IsString(name) ? name->valuestring : "");
    struct strings meant = wishes_gpus(provider->pool, typed, known);
    if (meant.count == 0)
        return wishes_refuse_gpu("vast.ai", typed, known, err);
    among(filters, "gpu_name", meant);
    return 0;
}

/* Whatever the laptop's processor, arm64 must be asked for, as the image has to suit it too. */
static int filter_processor(const struct requirements *requirements, cJSON *filters,
                            struct dt_err *err)
{
    const char *asked = json_text(json_get(filters, "cpu_arch"), "eq", NULL);
    bool on_arm = asked && text_equal(asked, "arm64");
    if (asked && !on_arm && !text_equal(asked, "amd64"))
        return dt_fail(err, DT_EUSAGE, NULL, "cpu_arch is amd64 or arm64, not '%.40s'", asked);
    if (on_arm && !requirements->image)
        return dt_fail(err, DT_EINVAL, "--image with an arm64 image",
                       "the default image is for x86_64");
    query_set(filters, "cpu_arch", "eq", cJSON_CreateString(on_arm ? "arm64" : "amd64"));
    return agent_binary_for(on_arm ? PLATFORM_ARM : PLATFORM_X86, err) ? 0 : -1;
}

/* A query that speaks of the duration has the last word, and a named offer need only cover the job.
 */
static double seconds_to_last(const struct requirements *requirements)
{
    bool is_chosen = false;
    for (size_t i = 0; i < requirements->names.count; i++)
        is_chosen = is_chosen || strstr(requirements->names.items[i], "duration");
    double days = requirements->hours / 24;
    if (!requirements_are_by_name(requirements, true))
        days = is_chosen ? 0 : days > 0 ? days + DAYS_TO_FETCH : USUAL_DAYS;
    return round(MAX(MIN(days, MOST_DAYS), LEAST_HOURS / 24) * SECONDS_A_DAY);
}

/* What a machine must have for dtrain to work on it, whatever else is asked. */
static void filter_necessities(const struct requirements *requirements, cJSON *filters)
{
    at_least(filters, "num_gpus", 1);
    at_least(filters, "direct_port_count", PORTS_NEEDED);
    at_least(filters, "duration", seconds_to_last(requirements));
    at_least(filters, "disk_space", wishes_disk_gb(requirements));
    at_least(filters, "cuda_max_good",
             container_image_cuda(container_image_for(requirements, false)));
}

int vast_build_filters(struct provider *provider, const struct requirements *requirements,
                       cJSON *filters, struct dt_err *err)
{
    if (!requirements_are_by_name(requirements, true)) {
        query_set(filters, "verified", "eq", cJSON_CreateTrue());
        query_set(filters, "external", "eq", cJSON_CreateFalse());
        query_set(filters, "rentable", "eq", cJSON_CreateTrue());
        if (query_parse(strings_join(provider->pool, &requirements->names, " "), filters, err) < 0)
            return -1;
    }
    if (filter_processor(requirements, filters, err) < 0)
        return -1;
    filter_necessities(requirements, filters);
    at_least(filters, "gpu_ram", requirements->vram_gb * MB_PER_ADVERTISED_GB);
    at_least(filters, "reliability", requirements->min_reliability);
    at_most(filters, "dph_total", requirements->max_price);
    at_most(filters, "min_bid", requirements->bid);
    if (requirements->gpus)
        query_set(filters, "num_gpus", "eq", cJSON_CreateNumber((double)requirements->gpus));
    if (requirements->region &&
        filter_regions(provider->pool, requirements->region, filters, err) < 0)
        return -1;
    return requirements->gpu_name ? filter_gpu_names(provider, requirements->gpu_name, filters, err)
                                  : 0;
}
