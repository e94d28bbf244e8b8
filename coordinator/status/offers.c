#include "coordinator/status/offers.h"

#include <math.h>

#include "coordinator/cluster/ranking.h"
#include "coordinator/status/rental_end.h"
#include "coordinator/ui/table.h"

static const char *pair(struct pool *pool, double down, double up, int decimals)
{
    return pool_printf(pool, "%s/%s", figure(pool, down, decimals, ""),
                       figure(pool, up, decimals, ""));
}

void print_offers(FILE *out, struct offers offers, const struct requirements *job)
{
    AUTO(pool_free) struct pool pool = {0};
    bool any_ends = false;
    for (size_t i = 0; i < offers.count; i++)
        any_ends = any_ends || offers.items[i].ends_at > 0;
    struct table table = table_new(
        &pool,
        pool_printf(&pool,
                    "%sID|GPUS|VRAM|$/HOUR|%s$/GB IN/OUT|MBIT/S IN/OUT|RELIABILITY|%sLOCATION",
                    job ? "PROVIDER|" : "", job ? "$/JOB|" : "", any_ends ? "ENDS|" : ""));
    table.out = out;
    for (const struct offer *offer = offers.items; offer < offers.items + offers.count; offer++) {
        if (job)
            table_add(&table, "%s", offer->provider->name);
        table_add(&table, "%s", offer->id);
        table_add(&table, "%s", describe_gpus(&pool, offer));
        table_add(&table, "%s", figure(&pool, offer->vram_gb, 0, " GB"));
        table_add(&table, "%s", figure(&pool, offer->price_per_hour, 3, ""));
        if (job)
            table_add(&table, "%s", figure(&pool, offer_job_cost(offer, job), 2, ""));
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

cJSON *offers_to_json(struct offers offers, const struct requirements *job)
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
        json_add_text(json, "provider", offer->provider->name);
        json_add_number(json, "job_cost", round(offer_job_cost(offer, job) * 1e4) / 1e4);
    }
    return list;
}
