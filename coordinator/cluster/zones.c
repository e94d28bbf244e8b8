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

int zones_narrow(struct cluster *cluster, const struct provider_ops *provider,
                 struct requirements *requirements, struct dt_err *err)
{
    const char *zone = NULL;
    for (size_t i = 0; provider->has_zones && !zone && i < cluster->nodes.count; i++)
        if (cluster->nodes.items[i]->machine.provider == provider)
            zone = cluster->nodes.items[i]->machine.terms.region;
    if (!zone)
        return 0;
    if (requirements->run_slots == 1 && cluster->nodes.count == 1)
        return 0; /* a lone node's replacement may go anywhere */
    if (requirements->region && !lies_in(&cluster->pool, zone, requirements->region))
        return dt_fail(err, DT_EUSAGE, "no --region, or another --cluster NAME",
                       "cluster '%s' is in %s, and its nodes keep to one zone", cluster->name,
                       zone);
    requirements->region = zone;
    return 0;
}

void zones_stock(struct pool *pool, struct offers *offers, size_t count)
{
    size_t best = 0;
    while (best < offers->count && !offers->items[best].provider->offers_repeat)
        best++;
    if (best == offers->count || best + 1 >= count)
        return;
    size_t copies = count - 1 - best;
    struct offer *items = POOL_NEW(pool, struct offer, offers->count + copies + 1);
    for (size_t i = 0; i < offers->count + copies; i++)
        items[i] = offers->items[i <= best ? i : i <= best + copies ? best : i - copies];
    *offers = (struct offers){items, offers->count + copies};
}

const char *zones_current(const struct zoning *zoning, const struct cluster *cluster,
                          uint32_t index)
{
    for (size_t i = 0; !zoning->zone && i < cluster->nodes.count; i++) {
        const struct machine *machine = &cluster->nodes.items[i]->machine;
        if (machine->provider->has_zones && machine->index != index)
            return machine->terms.region;
    }
    return zoning->zone;
}

bool zones_admit(struct zoning *zoning, struct cluster *cluster, uint32_t index,
                 const struct offer *offer)
{
    const char *zone = offer->provider->has_zones ? zones_current(zoning, cluster, index) : NULL;
    bool is_shunned = offer->provider->offers_repeat &&
                      (strings_contain(&zoning->sold_out, offer->id) ||
                       (offer->region && strings_contain(&zoning->sold_out, offer->region)));
    if (is_shunned)
        return false;
    if (!zone || text_equal(zone, offer->region))
        return true;
    POOL_APPEND(&cluster->pool, zoning->elsewhere.items, zoning->elsewhere.count, *offer);
    return false;
}
