#include "coordinator/cluster/zones.h"

#include <string.h>

#include "common/text.h"

/* A zone's name starts with its region's. */
static bool lies_in(struct pool *pool, const char *zone, const char *places)
{
    char *rest = pool_string(pool, places);
    for (char *place; (place = text_split(&rest, ','));)
        if (text_after(zone, text_trim(place)))
            return true;
    return false;
}

int zones_narrow(struct cluster *cluster, struct requirements *requirements, struct dt_err *err)
{
    if (!cluster->provider.ops->has_zones || !cluster->nodes.count)
        return 0;
    if (requirements->run_slots == 1 && cluster->nodes.count == 1)
        return 0; /* a lone node's replacement may go anywhere */
    const char *zone = cluster->nodes.items[0]->machine.terms.region;
    if (requirements->region && !lies_in(&cluster->pool, zone, requirements->region))
        return dt_fail(err, DT_EUSAGE, "no --region, or another --cluster NAME",
                       "cluster '%s' is in %s, and its nodes keep to one zone", cluster->name,
                       zone);
    requirements->region = zone;
    return 0;
}

void zones_stock(struct pool *pool, struct offers *offers, size_t count)
{
    if (!offers->count || count < 2)
        return;
    struct offer *items = POOL_NEW(pool, struct offer, offers->count + count);
    for (size_t i = 0; i < count - 1; i++)
        items[i] = offers->items[0];
    memcpy(items + count - 1, offers->items, offers->count * sizeof *items);
    *offers = (struct offers){items, offers->count + count - 1};
}

const char *zones_current(const struct zoning *zoning, const struct cluster *cluster,
                          uint32_t index)
{
    for (size_t i = 0; cluster->provider.ops->has_zones && i < cluster->nodes.count; i++)
        if (!zoning->zone && cluster->nodes.items[i]->machine.index != index)
            return cluster->nodes.items[i]->machine.terms.region;
    return zoning->zone;
}

bool zones_admit(struct zoning *zoning, struct cluster *cluster, uint32_t index,
                 const struct offer *offer)
{
    const char *zone = zones_current(zoning, cluster, index);
    if (cluster->provider.ops->has_zones && strings_contain(&zoning->sold_out, offer->id))
        return false;
    if (!zone || text_equal(zone, offer->region))
        return true;
    POOL_APPEND(&cluster->pool, zoning->elsewhere.items, zoning->elsewhere.count, *offer);
    return false;
}
