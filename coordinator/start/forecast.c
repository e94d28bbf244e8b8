#include "coordinator/start/forecast.h"

#include <math.h>

#include "common/text.h"
#include "common/units.h"
#include "coordinator/check/check.h"
#include "coordinator/cluster/market.h"
#include "coordinator/start/rent.h"
#include "coordinator/status/offers.h"
#include "coordinator/ui/say.h"

/* Nothing is known yet of how long a step computes, and each message says what was assumed. */
#define ASSUMED_STEP_S 1.0
#define ROUND_SHARE (4.25 / 32) /* of a step's gradients: four bits and their scale */
#define USUAL_ROUND_STEPS 25
#define ASSUMED_BYTES_PER_S (500e6 / 8) /* before any offer has been chosen */

/* Of one step, on all the machines. The last two are NaN where an offer does not say. */
struct step_cost {
    double gpus, rent_per_hour, bytes_each, seconds, dollars;
};

int forecast_read_params(const struct settings *settings, double *parameters, struct dt_err *err)
{
    *parameters = 0;
    if (settings->params && (!parse_quantity(settings->params, parameters) || *parameters < 1))
        return dt_fail(err, DT_EUSAGE, NULL, "--params takes a number such as 124M or 7B, not '%s'",
                       settings->params);
    return 0;
}

/* Of a step's gradients. */
static double share_sent(const struct settings *settings)
{
    double round_steps = settings->sync_every ? (double)settings->sync_every : USUAL_ROUND_STEPS;
    return settings->low_traffic ? ROUND_SHARE / round_steps : 1;
}

double forecast_traffic(const struct settings *settings, double parameters)
{
    if (!settings->given.nodes || settings->nodes.most < 2)
        return 0;
    double ranks = (double)(settings->nodes.most * MAX(settings->gpus, 1));
    double bytes = check_gradient_bytes(parameters, ranks) * share_sent(settings);
    return bytes / 1e9 * 3600 / (ASSUMED_STEP_S + bytes / ASSUMED_BYTES_PER_S);
}

static struct step_cost cost_of_a_step(struct offers offers, double parameters, double share)
{
    struct step_cost cost = {0};
    double slowest_mbps = NAN, price_per_gb = 0;
    for (const struct offer *offer = offers.items; offer < offers.items + offers.count; offer++) {
        cost.gpus += fmax(offer->gpus, 1);
        if (!offer->provider->bills)
            continue;
        cost.rent_per_hour += offer->price_per_hour;
        price_per_gb += offer->upload_price_per_gb + offer->download_price_per_gb;
        slowest_mbps = fmin(slowest_mbps, fmin(offer->upload_mbps, offer->download_mbps));
    }
    cost.bytes_each = check_gradient_bytes(parameters, cost.gpus) * share;
    cost.seconds = slowest_mbps > 0 ? cost.bytes_each * 8 / 1e6 / slowest_mbps : NAN;
    cost.dollars = cost.bytes_each / 1e9 * price_per_gb;
    return cost;
}

/* Rounds go on beside the training, where DDP's steps wait. */
static double step_seconds(struct step_cost cost, bool is_low_traffic)
{
    return is_low_traffic ? fmax(ASSUMED_STEP_S, cost.seconds)
                          : ASSUMED_STEP_S + fmax(cost.seconds, 0);
}

static void show_traffic(struct step_cost cost, size_t nodes, bool is_low_traffic)
{
    AUTO(pool_free) struct pool pool = {0};
    double seconds = step_seconds(cost, is_low_traffic), hourly = cost.dollars * 3600 / seconds;
    say("%s: each node sends and receives %.3g MB a step%s%s",
        is_low_traffic ? "with --low-traffic" : "gradients", cost.bytes_each / 1e6,
        cost.seconds > 0 ? pool_printf(&pool, ", which takes at least %.2g s", cost.seconds) : "",
        cost.dollars > 0
            ? pool_printf(&pool, " and costs $%.2f for 1,000 steps", cost.dollars * 1e3)
            : "");
    const char *remedy =
        is_low_traffic ? "a larger --sync-every sends less" : "--low-traffic sends far less";
    if (seconds > (double)nodes * ASSUMED_STEP_S)
        say_warning(
            "these %zu nodes are slower than one unless a step computes for over %.2g s; %s", nodes,
            cost.seconds / (double)(is_low_traffic ? nodes : nodes - 1), remedy);
    if (hourly > cost.rent_per_hour)
        say_warning("if a step computes for %g s, traffic costs $%.2f an hour, and the machines "
                    "$%.2f; %s",
                    ASSUMED_STEP_S, hourly, cost.rent_per_hour, remedy);
}

static void offer_one_machine(const struct renter *renter, struct step_cost cost,
                              bool is_low_traffic)
{
    struct pool *pool = &renter->cluster->pool;
    const struct offer *first = rent_billed_offers(renter).items;
    struct requirements wanted = renter_successor(renter, first);
    struct offers found = {0};
    wanted.gpus = (int64_t)cost.gpus;
    wanted.count = 1;
    wanted.max_price = wanted.bid = 0; /* those were for smaller machines */
    wanted.is_for_price = true;
    if (market_search(renter->cluster, &wanted, false, &found, &(struct dt_err){0}) < 0)
        return;
    const char *model = first->gpu_name;
    const struct offer *best = NULL;
    for (const struct offer *offer = found.items; offer < found.items + found.count; offer++) {
        bool is_alike = offer->gpus >= cost.gpus && model && offer->gpu_name &&
                        text_equal(offer->gpu_name, model);
        if (is_alike && (!best || offer->price_per_hour < best->price_per_hour))
            best = offer;
    }
    double apart =
        cost.rent_per_hour * step_seconds(cost, is_low_traffic) / 3600 + fmax(cost.dollars, 0);
    double together = best ? best->price_per_hour * ASSUMED_STEP_S / 3600 : NAN;
    if (best && together < apart)
        say_warning("one machine with %s, at $%.3f an hour, is the better buy: if a step computes "
                    "for %g s, 1,000 cost $%.2f there and $%.2f here. For it, give "
                    "-n 1 --gpus %.0f --gpu %s",
                    describe_gpus(pool, best), best->price_per_hour, ASSUMED_STEP_S, together * 1e3,
                    apart * 1e3, best->gpus, text_shell_quote(pool, model));
}

void forecast_show(const struct settings *settings, const struct renter *renter, double parameters)
{
    struct offers chosen = {renter->offers.items, renter->vacancy_count};
    chosen.count -= MIN(chosen.count, (size_t)settings->spares);
    if (!parameters || chosen.count < 2 || !rent_billed_offers(renter).count)
        return;
    struct step_cost cost = cost_of_a_step(chosen, parameters, share_sent(settings));
    show_traffic(cost, chosen.count, settings->low_traffic);
    offer_one_machine(renter, cost, settings->low_traffic);
}
