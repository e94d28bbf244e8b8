/* Every cluster at every provider, and what each costs. */
#pragma once

#include "coordinator/machine/provider.h"

struct tally {
    const struct provider_ops *provider;
    const char *cluster; /* NULL for the machines that are not dtrain's */
    struct strings ids;
    double price_per_hour;
};

struct census {
    struct tally *items;
    size_t count;
};

void census_add(struct pool *pool, struct census *census, struct machines machines);
/* Of the providers that `only` names, or of all if it is NULL. A failure leaves the others'
 * tallies. */
int census_take(struct pool *pool, const char *only, struct census *census, struct dt_err *err);
