#include "coordinator/cli/offers.h"

#include <math.h>

#include "coordinator/machine/ssh_key.h"
#include "coordinator/status/rental_end.h"
#include "coordinator/ui/table.h"
#include "lib/job/job_state.h"

const struct option_spec offer_flags[] = {
    {"vram", 0, OPTION_DECIMAL, ARG(requirements.vram_gb), "GB", "at least this much on each GPU"},
    {"gpu", 0, OPTION_TEXT, ARG(requirements.gpu_name), "NAME", "such as RTX_4090 or A100"},
    {"gpus", 0, OPTION_COUNT, ARG(requirements.gpus), "N", "on each machine"},
    {"max-price", 0, OPTION_DECIMAL, ARG(requirements.max_price), "P",
     "dollars an hour for each, with disk"},
    {"spot", 0, OPTION_SWITCH, ARG(requirements.spot), NULL, "cheaper, and can be taken away"},
    {"bid", 0, OPTION_DECIMAL, ARG(requirements.bid), "P",
     "for --spot; default: 15% over the floor"},
    {"region", 0, OPTION_TEXT, ARG(requirements.region), "CODES",
     "countries, such as US,CA or EU; aws: a region or zones"},
    {"min-reliability", 0, OPTION_DECIMAL, ARG(requirements.min_reliability), "R", "such as 0.98"},
    {"disk", 0, OPTION_DECIMAL, ARG(requirements.disk_gb), "GB",
     "it cannot grow later; default: 100"},
    {"image", 0, OPTION_TEXT, ARG(requirements.image), "IMAGE",
     "default: PyTorch 2.13 with CUDA; aws: [USER@]AMI"},
    {0},
};

static bool asks_of_a_market(const struct requirements *requirements)
{
    return requirements->vram_gb > 0 || requirements->gpu_name || requirements->gpus ||
           requirements->max_price > 0 || requirements->spot || requirements->region ||
           requirements->min_reliability > 0 || requirements->disk_gb > 0 || requirements->image;
}

int requirements_from_args(struct args *args, const struct provider_ops *provider,
                           struct dt_err *err)
{
    struct requirements *requirements = &args->requirements;
    requirements->names = args->operands.words;
    requirements->spot = requirements->spot || requirements->bid > 0;
    if (requirements->max_price == 0)
        return dt_fail(err, DT_EUSAGE, NULL, "--max-price must be above 0");
    requirements->max_price = MAX(requirements->max_price, 0);
    requirements->hours = MAX(args->max_hours, 0);
    if (requirements->min_reliability > 1)
        requirements->min_reliability /= 100; /* typed as a percentage */
    if (requirements->ssh_key)
        requirements->ssh_key = ssh_key_find(&args->pool, requirements->ssh_key);
    if (requirements->count == 0 || requirements->count > JOB_NODE_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "-n is from 1 to %d", JOB_NODE_LIMIT);
    if (requirements->max_price > 0 && requirements->bid > requirements->max_price)
        return dt_fail(err, DT_EUSAGE, NULL, "--bid is above --max-price");
    if (!provider->bills && asks_of_a_market(requirements))
        return dt_fail(err, DT_EUSAGE, NULL, "the %s provider has no offers to choose among",
                       provider->name);
    if (requirements_is_by_name(requirements, provider->bills) && requirements->count > 0 &&
        (size_t)requirements->count != requirements->names.count)
        return dt_fail(err, DT_EUSAGE, NULL, "give either -n or the machines' names");
    return 0;
}

static const char *pair(struct pool *pool, double down, double up, int decimals)
{
    return pool_printf(pool, "%s/%s", figure(pool, down, decimals, ""),
                       figure(pool, up, decimals, ""));
}

void print_offers(FILE *out, struct offers offers)
{
    AUTO(pool_free) struct pool pool = {0};
    bool any_ends = false;
    for (size_t i = 0; i < offers.count; i++)
        any_ends = any_ends || offers.items[i].ends_at > 0;
    struct table table = table_new(
        &pool,
        pool_printf(&pool, "ID|GPUS|VRAM|$/HOUR|$/GB IN/OUT|MBIT/S IN/OUT|RELIABILITY|%sLOCATION",
                    any_ends ? "ENDS|" : ""));
    table.out = out;
    for (const struct offer *offer = offers.items; offer < offers.items + offers.count; offer++) {
        table_add(&table, "%s", offer->id);
        table_add(&table, "%s", describe_gpus(&pool, offer));
        table_add(&table, "%s", figure(&pool, offer->vram_gb, 0, " GB"));
        table_add(&table, "%s", figure(&pool, offer->price_per_hour, 3, ""));
        table_add(&table, "%s",
                  pair(&pool, offer->download_price_per_gb, offer->upload_price_per_gb, 3));
        table_add(&table, "%s", pair(&pool, offer->download_mbps, offer->upload_mbps, 0));
        table_add(&table, "%s", figure(&pool, offer->reliability * 100, 1, "%"));
        if (any_ends)
            table_add(&table, "%s", rental_end_text(&pool, offer));
        table_add(&table, "%s", offer->location ? offer->location : "-");
    }
    table_print(&table);
}

const char *describe_gpus(struct pool *pool, const struct offer *offer)
{
    if (!offer->gpu_name)
        return figure(pool, offer->gpus, 0, "");
    return pool_printf(pool, "%s %s", figure(pool, offer->gpus, 0, "x"), offer->gpu_name);
}

cJSON *offers_to_json(struct offers offers)
{
    cJSON *list = cJSON_CreateArray();
    for (const struct offer *offer = offers.items; offer < offers.items + offers.count; offer++) {
        cJSON *json = json_add_object(list, NULL);
        json_add_text(json, "id", offer->id);
        json_add_text(json, "gpu_name", offer->gpu_name);
        json_add_number(json, "num_gpus", offer->gpus);
        json_add_number(json, "vram_gb", offer->vram_gb);
        json_add_number(json, "price_per_hour", round(offer->price_per_hour * 1e6) / 1e6);
        json_add_number(json, "bid", offer->bid);
        json_add_number(json, "disk_gb", offer->disk_gb);
        json_add_number(json, "download_price_per_gb", offer->download_price_per_gb);
        json_add_number(json, "upload_price_per_gb", offer->upload_price_per_gb);
        json_add_number(json, "download_mbps", offer->download_mbps);
        json_add_number(json, "upload_mbps", offer->upload_mbps);
        json_add_number(json, "reliability", offer->reliability);
        json_add_text(json, "location", offer->location);
        json_add_number(json, "ends_at", offer->ends_at > 0 ? offer->ends_at : NAN);
        json_add_text(json, "image", offer->image);
    }
    return list;
}
