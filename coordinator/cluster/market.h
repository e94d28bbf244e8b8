/* Asking one provider or several for offers, as if they were one. */
#pragma once

#include "coordinator/cluster/cluster.h"

/* Those that the requirements name, or else those that the cluster was opened with. */
struct provider_list market_sources(const struct cluster *cluster,
                                    const struct requirements *requirements);
bool market_bills(const struct cluster *cluster, const struct requirements *requirements);
/* Whether the names are particular offers or hosts, and nothing else is to be rented. */
bool market_is_by_name(const struct cluster *cluster, const struct requirements *requirements);
/* How many of the names are the user's own hosts, beside which machines are to be rented. */
size_t market_own_hosts(const struct cluster *cluster, const struct requirements *requirements);
/* The requirements as one of the sources is to be given them. */
struct requirements market_ask_of(const struct cluster *cluster, const struct provider_ops *source,
                                  const struct requirements *requirements);

/* Asks all sources side by side. The user's own hosts come first, then the rest by price. One that
 * fails is named and passed over, unless all do. With `keeps_zone`, a provider that has zones is
 * asked only for the one that the cluster's machines there are in. */
int market_search(struct cluster *cluster, const struct requirements *requirements, bool keeps_zone,
                  struct offers *out, struct dt_err *err);
