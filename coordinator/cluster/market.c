#include "coordinator/cluster/market.h"

#include "common/text.h"
#include "coordinator/cluster/zones.h"
#include "coordinator/ui/say.h"

struct inquiry {
    struct requirements requirements;
    struct offers offers;
    bool has_failed;
    struct dt_err err;
};

/* A supervisor searches all day, and says only when one stops answering. */
static struct provider_list passed_over;

struct provider_list market_sources(const struct cluster *cluster,
                                    const struct requirements *requirements)
{
    struct provider_list sources = {0};
    if (requirements->providers)
        provider_list_read(&sources, requirements->providers, &(struct dt_err){0});
    if (!sources.count)
        provider_list_read(&sources, cluster->asked_for, &(struct dt_err){0});
    return sources;
}

static size_t count_billing(const struct provider_list *sources)
{
    size_t count = 0;
    for (size_t i = 0; i < sources->count; i++)
        count += sources->items[i]->bills;
    return count;
}

bool market_bills(const struct cluster *cluster, const struct requirements *requirements)
{
    struct provider_list sources = market_sources(cluster, requirements);
    return count_billing(&sources);
}

size_t market_own_hosts(const struct cluster *cluster, const struct requirements *requirements)
{
    struct provider_list sources = market_sources(cluster, requirements);
    size_t billing = count_billing(&sources);
    return billing && billing < sources.count ? requirements->names.count : 0;
}

bool market_is_by_name(const struct cluster *cluster, const struct requirements *requirements)
{
    return !market_own_hosts(cluster, requirements) &&
           requirements_are_by_name(requirements, market_bills(cluster, requirements));
}

struct requirements market_ask_of(const struct cluster *cluster, const struct provider_ops *source,
                                  const struct requirements *requirements)
{
    struct requirements asked = *requirements;
    struct provider_list sources = market_sources(cluster, requirements);
    if (source->bills && market_own_hosts(cluster, requirements))
        asked.names = (struct strings){0};
    bool another_has_spot = false;
    for (size_t i = 0; i < sources.count; i++)
        another_has_spot |= sources.items[i]->has_spot;
    /* Its price on demand competes with the others' bids, under the same limit. */
    if (!source->has_spot && another_has_spot) {
        asked.spot = false;
        asked.bid = 0;
    }
    return asked;
}

static void inquire(struct provider *provider, size_t index, void *context)
{
    struct inquiry *inquiry = (struct inquiry *)context + index;
    if (!inquiry->has_failed)
        inquiry->has_failed = provider->ops->search(provider, &inquiry->requirements,
                                                    &inquiry->offers, &inquiry->err) < 0;
    for (size_t i = 0; i < inquiry->offers.count; i++)
        inquiry->offers.items[i].provider = provider->ops;
}

static void prepare(struct cluster *cluster, const struct provider *provider,
                    const struct requirements *requirements, bool keeps_zone,
                    struct inquiry *inquiry)
{
    inquiry->requirements = market_ask_of(cluster, provider->ops, requirements);
    /* Only a listing could tell what a request there had come to. */
    inquiry->has_failed = provider->is_down;
    inquiry->err = provider->trouble;
    if (keeps_zone && !provider->is_down)
        inquiry->has_failed =
            zones_narrow(cluster, provider->ops, &inquiry->requirements, &inquiry->err) < 0;
}

static void name_those_passed_over(struct provider *const *providers,
                                   const struct inquiry *inquiries, size_t count)
{
    struct provider_list failing = {0};
    for (size_t i = 0; i < count; i++) {
        if (!inquiries[i].has_failed)
            continue;
        provider_list_add(&failing, providers[i]->ops);
        if (!provider_list_has(&passed_over, providers[i]->ops))
            say_warning("%s is passed over: %s", providers[i]->ops->name, inquiries[i].err.msg);
    }
    passed_over = failing;
}

static void add_offers(struct pool *pool, struct offers *to, struct offers more)
{
    for (size_t i = 0; i < more.count; i++)
        POOL_APPEND(pool, to->items, to->count, more.items[i]);
}

int market_search(struct cluster *cluster, const struct requirements *requirements, bool keeps_zone,
                  struct offers *out, struct dt_err *err)
{
    struct provider_list sources = market_sources(cluster, requirements);
    size_t billing = count_billing(&sources), count = 0, answered = 0;
    struct provider *providers[PROVIDER_LIMIT];
    struct inquiry inquiries[PROVIDER_LIMIT] = {0};
    for (size_t i = 0; i < sources.count; i++) {
        if (billing && !sources.items[i]->bills && !requirements->names.count)
            continue;
        providers[count] = cluster_provider(cluster, sources.items[i]);
        prepare(cluster, providers[count], requirements, keeps_zone, &inquiries[count]);
        count++;
    }
    providers_each(providers, count, inquire, inquiries);

    struct offers own = {0}, rented = {0};
    for (size_t i = 0; i < count; i++) {
        bool bills = providers[i]->ops->bills;
        if (inquiries[i].has_failed && !bills) { /* no other can stand in for a named host */
            *err = inquiries[i].err;
            return -1;
        }
        answered += bills && !inquiries[i].has_failed;
        if (!inquiries[i].has_failed)
            add_offers(&cluster->pool, bills ? &rented : &own, inquiries[i].offers);
    }
    if (billing > 1)
        name_those_passed_over(providers, inquiries, count);
    if (billing && !answered) {
        size_t first = 0;
        while (first + 1 < count && !inquiries[first].has_failed)
            first++;
        *err = inquiries[first].err;
        return billing > 1 ? dt_wrap(err, "no provider could be searched") : -1;
    }
    if (billing > 1 && !market_is_by_name(cluster, requirements))
        offers_sort_by_price(&rented);
    add_offers(&cluster->pool, &own, rented);
    *out = own;
    return 0;
}
