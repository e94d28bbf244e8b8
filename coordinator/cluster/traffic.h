/* What nodes' traffic costs. */
#pragma once

#include "coordinator/cluster/cluster.h"

/* At the last minute's rate. NaN unless the node's hardware was surveyed and its prices are known.
 */
double node_traffic_price(const struct node *node);
double nodes_traffic_price(struct nodes nodes); /* of those for which it is known */
