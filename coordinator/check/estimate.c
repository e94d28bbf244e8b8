#include "coordinator/check/check.h"

#include <math.h>

enum {
    GRADIENT_BYTES = 4 /* DDP averages in float32 unless told otherwise */
};

/* Data goes round a ring of the nodes in their order, at the pace of its slowest link. */
static double ring_bytes_per_s(const struct check *check)
{
    double slowest = INFINITY;
    for (size_t i = 0; i < check->count; i++) {
        double rate = NAN;
        for (size_t k = 0; k < check->nodes[i].link_count; k++)
            if (check->nodes[i].links[k]->peer == (i + 1) % check->count)
                rate = check->nodes[i].links[k]->bytes_per_s;
        if (!(rate > 0))
            return NAN;
        slowest = fmin(slowest, rate);
    }
    return slowest;
}

/* For a gigabyte in and a gigabyte out. */
static double price_both_ways(const struct node *node)
{
    const struct offer *terms = &node->machine.terms;
    return node->machine.provider->bills ? terms->upload_price_per_gb + terms->download_price_per_gb
                                         : 0;
}

static double price_of_the_ring(const struct check *check)
{
    double price = 0;
    for (size_t i = 0; i < check->count; i++) {
        price += price_both_ways(check->nodes[i].node);
        for (size_t k = 0; k < check->nodes[i].link_count; k++) {
            const Dt__LinkResult *link = check->nodes[i].links[k];
            if (link->peer == (i + 1) % check->count && link->route == DT__ROUTE__ROUTE_RELAY)
                price += price_both_ways(check->nodes[link->relay].node);
        }
    }
    return price;
}

double check_gradient_bytes(double parameters, double ranks)
{
    return parameters * GRADIENT_BYTES * 2 * (ranks - 1) / ranks;
}

struct estimate check_estimate(const struct check *check, double parameters)
{
    if (check->count < 2)
        return (struct estimate){parameters, 0, 0, 0};
    double ranks = 0;
    for (size_t i = 0; i < check->count; i++)
        ranks += check->nodes[i].machine ? fmax((double)check->nodes[i].machine->n_gpus, 1) : 1;
    double bytes = check_gradient_bytes(parameters, ranks);
    double rate = fmin(check_bus_bytes_per_s(check), ring_bytes_per_s(check));
    return (struct estimate){parameters, bytes, bytes / rate,
                             bytes / 1e9 * price_of_the_ring(check)};
}
