#include "coordinator/cluster/traffic.h"

#include <math.h>

static double traffic_price(const struct offer *terms, const Dt__Traffic *traffic)
{
    return (traffic->received_bytes_per_s * terms->download_price_per_gb +
            traffic->sent_bytes_per_s * terms->upload_price_per_gb) *
           3600 / 1e9;
}

double node_traffic_price(const struct node *node)
{
    const Dt__Host *host = node->status ? node->status->host : NULL;
    if (!host || !host->traffic)
        return NAN;
    if (!node->machine.provider->bills)
        return 0;
    return traffic_price(&node->machine.terms, host->traffic);
}

double nodes_traffic_price(struct nodes nodes)
{
    double price = 0;
    for (size_t i = 0; i < nodes.count; i++)
        price += fmax(node_traffic_price(nodes.items[i]), 0);
    return price;
}
