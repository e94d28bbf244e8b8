/* Keeping a cluster in one zone, at a provider that has them. Traffic between zones is slower, and
 * is billed by the gigabyte. */
#pragma once

#include "coordinator/cluster/cluster.h"

struct zoning {
    const char *zone;        /* of the machines just asked for, which may not be listed yet */
    struct offers elsewhere; /* passed over for being in another */
    struct strings sold_out; /* offers' ids, or whole regions */
    struct strings failed;   /* those of which one machine has ended as it started */
    size_t optional;         /* slots that may stay empty, as only renting shows what there is */
};

/* Confines a provider's search to the zone that the cluster's machines there are in already. */
int zones_narrow(struct cluster *cluster, const struct provider_ops *provider,
                 struct requirements *requirements, struct dt_err *err);
/* Repeats the best offer that can be rented many times, until it stands in place `count`. */
void zones_stock(struct pool *pool, struct offers *offers, size_t count);
/* Where that slot's machine must be if its provider has zones, or NULL. */
const char *zones_current(const struct zoning *zoning, const struct cluster *cluster,
                          uint32_t index);
/* Whether the offer is worth asking for that slot. */
bool zones_admit(struct zoning *zoning, struct cluster *cluster, uint32_t index,
                 const struct offer *offer);
