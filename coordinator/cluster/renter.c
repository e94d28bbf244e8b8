/* Choosing offers, and asking for one machine. */
#include "coordinator/cluster/renter_internal.h"

#include <math.h>

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/base/interrupt.h"
#include "coordinator/cluster/market.h"
#include "coordinator/cluster/ranking.h"
#include "coordinator/cluster/unlisted.h"
#include "coordinator/machine/bad_hosts.h"
#include "coordinator/machine/warm_hosts.h"
#include "coordinator/ui/say.h"

/* Without --max-price, how much dearer than those shown a substitute may be. */
#define SUBSTITUTE_PRICE_FACTOR 1.5
#define SUBSTITUTE_PRICE_PER_GB 0.05

bool renter_is_by_name(const struct renter *renter)
{
    return market_is_by_name(renter->cluster, &renter->requirements);
}

struct provider *renter_provider_of(const struct renter *renter, const struct offer *offer)
{
    return cluster_provider(renter->cluster, offer->provider);
}

static struct company find_company(const struct cluster *cluster)
{
    struct company company = {0};
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        const struct machine *machine = &cluster->nodes.items[i]->machine;
        if (!company.like && machine->provider->bills)
            company.like = &machine->terms;
        if (machine->used && machine->state == MACHINE_RUNNING && machine->price_per_hour > 0)
            company.price_per_hour += machine->price_per_hour;
    }
    return company;
}

static int find_offers(struct renter *renter, size_t count, struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    struct offers *offers = &renter->offers;
    *offers = (struct offers){0};
    if (market_search(cluster, &renter->requirements, true, offers, err) < 0)
        return -1;
    size_t own = market_own_hosts(cluster, &renter->requirements);
    if (market_bills(cluster, &renter->requirements) && !renter_is_by_name(renter)) {
        struct offers rented = {offers->items + own, offers->count - own};
        bad_hosts_drop(&rented);
        warm_hosts_mark(&rented);
        offers_rank(&rented, count - MIN(own, count), &renter->requirements, find_company(cluster));
        offers->count = own + rented.count;
    }
    zones_stock(&cluster->pool, offers, count);
    return 0;
}

/* Only renting shows how many there are of such an offer. */
static bool any_repeats(struct offers offers)
{
    for (size_t i = 0; i < offers.count; i++)
        if (offers.items[i].provider->offers_repeat)
            return true;
    return false;
}

int renter_plan(struct renter *renter, size_t count, struct dt_err *err)
{
    return renter_plan_some(renter, count, count, err);
}

int renter_plan_some(struct renter *renter, size_t least, size_t count, struct dt_err *err)
{
    if (find_offers(renter, count, err) < 0)
        return -1;
    renter->zoning.optional = any_repeats(renter->offers) ? count - least : 0;
    if (renter->offers.count < least)
        return dt_fail(err, DT_ENOTFOUND, "looser filters; `dtrain search` shows what there is",
                       "%zu machine%s wanted, and %zu can be had", least, text_plural(least),
                       renter->offers.count);
    renter->shown = count = MIN(count, renter->offers.count);
    renter->price_limit = renter->requirements.max_price;
    for (size_t i = 0; i < count && renter->requirements.max_price == 0; i++)
        renter->price_limit = fmax(renter->price_limit, renter->offers.items[i].price_per_hour *
                                                            SUBSTITUTE_PRICE_FACTOR);
    return 0;
}

void renter_add_vacancy(struct renter *renter, uint32_t index)
{
    POOL_APPEND(&renter->cluster->pool, renter->vacancies, renter->vacancy_count,
                (struct vacancy){.index = index});
}

int renter_succeed(struct renter *renter, const struct machine *machine, struct dt_err *err)
{
    if (machine->successor.max_price <= 0)
        return dt_fail(err, DT_ESTATE, "`dtrain rent` another",
                       "its price limit is not known, so it was not replaced");
    renter->requirements = machine->successor;
    if (!renter->requirements.providers)
        renter->requirements.providers = machine->provider->name;
    renter->requirements.ssh_key = renter->cluster->record.ssh_key;
    renter->price_limit = renter->requirements.max_price;
    renter->shown = renter->zoning.optional = 0;
    return find_offers(renter, 1, err);
}

/* The limit stays as it is, however many times the machine is replaced. */
struct requirements renter_successor(const struct renter *renter, const struct offer *offer)
{
    struct requirements requirements = renter->requirements;
    requirements.max_price = renter->price_limit;
    if (market_own_hosts(renter->cluster, &requirements))
        requirements.names = (struct strings){0};
    if (!offer || !offer->provider->bills)
        return requirements;
    if (renter->cluster->provider_count == 1) /* each has a default of its own */
        requirements.disk_gb = offer->disk_gb;
    if (renter_is_by_name(renter)) {
        requirements.names = (struct strings){0};
        requirements.gpu_name = offer->gpu_name;
        requirements.gpus = offer->gpus >= 1 && offer->gpus < 1024 ? (int64_t)offer->gpus : 0;
    }
    return requirements;
}

struct slot renter_slot(const struct renter *renter, uint32_t index, const struct offer *offer)
{
    struct cluster *cluster = renter->cluster;
    const char *tag =
        pool_printf(&cluster->pool, "%s%s", renter->tag_prefix ? renter->tag_prefix : "",
                    text_random_hex(&cluster->pool, 4));
    return (struct slot){
        cluster->name,      index, tag, renter_successor(renter, offer), renter->unvisited_ms,
        renter->may_be_used};
}

static bool is_passed_over(const struct renter *renter, const struct offer *offer)
{
    return renter_provider_of(renter, offer)->is_down ||
           provider_list_has(&renter->refusing, offer->provider);
}

/* A provider that refuses every request, as for want of credit, leaves the job to the others. */
static bool fail_over(struct renter *renter, const struct offer *refused, const struct dt_err *why)
{
    bool has_other = false;
    for (size_t i = 0; i < renter->offers.count; i++) {
        const struct offer *offer = &renter->offers.items[i];
        has_other |= offer->provider != refused->provider && !is_passed_over(renter, offer) &&
                     offer->price_per_hour <= renter->price_limit;
    }
    if (!has_other || !refused->provider->bills || why->code == DT_ECANCELLED)
        return false;
    say_warning("%s is passed over: %s", refused->provider->name, why->msg);
    provider_list_add(&renter->refusing, refused->provider);
    return true;
}

static const struct offer *next_offer(struct renter *renter, uint32_t index)
{
    for (struct offers *offers = &renter->offers; offers->count;) {
        const struct offer *offer = offers->items++;
        offers->count--;
        bool was_shown = renter->shown;
        renter->shown -= was_shown;
        if (is_passed_over(renter, offer) ||
            !zones_admit(&renter->zoning, renter->cluster, index, offer))
            continue;
        if (was_shown)
            return offer;
        if (renter->takes_no_substitute)
            return NULL;
        /* The user has not seen this one, so it must be cheap by the hour and by the gigabyte. */
        bool is_too_dear = offer->price_per_hour > renter->price_limit + 1e-9;
        bool has_dear_traffic =
            MAX(offer->download_price_per_gb, offer->upload_price_per_gb) > SUBSTITUTE_PRICE_PER_GB;
        if (is_too_dear || has_dear_traffic)
            continue;
        bool is_mixed = renter->cluster->provider_count > 1;
        if (!renter->is_quiet)
            say("taking offer %s%s%s instead: %gx %s in %s, at $%.3f an hour", offer->id,
                is_mixed ? " at " : "", is_mixed ? offer->provider->name : "", offer->gpus,
                offer->gpu_name ? offer->gpu_name : "GPU",
                offer->location ? offer->location : "an unknown place", offer->price_per_hour);
        return offer;
    }
    return NULL;
}

void renter_put_back(struct renter *renter)
{
    renter->offers.items--;
    renter->offers.count++;
    renter->shown++;
}

const struct offer *renter_request(struct renter *renter, struct vacancy *vacancy,
                                   struct dt_err *err)
{
    struct cluster *cluster = renter->cluster;
    for (const struct offer *offer; (offer = next_offer(renter, vacancy->index));) {
        struct provider *provider = renter_provider_of(renter, offer);
        if (interrupt_pause(0, err) < 0 || cluster_commit_to(cluster, provider, err) < 0)
            return NULL;
        struct requirements asked = market_ask_of(cluster, provider->ops, &renter->requirements);
        struct slot slot = renter_slot(renter, vacancy->index, offer);
        strings_add(&cluster->pool, &renter->tags, vacancy->tag = slot.tag);
        vacancy->id = NULL;
        vacancy->offer = offer;
        bool made = provider->ops->create(provider, &asked, offer, slot, &vacancy->id, err) == 0;
        /* After an unclear answer, asking for another offer could rent two machines. */
        bool may_exist = made || dt_err_is_transient(err);
        if (may_exist) {
            vacancy->asked_at = clock_ms();
            vacancy->awaited_until = vacancy->asked_at + unlisted_lag_ms(provider->ops);
            if (!made)
                say("no clear answer about offer %s (%s); looking whether it was rented", offer->id,
                    err->msg);
            if (provider->ops->has_zones)
                renter->zoning.zone = offer->region;
            if (provider->ops->offers_repeat) /* the next slot may have the same */
                renter_put_back(renter);
            return offer;
        }
        bool another_may_do = err->code == DT_ENOTFOUND && !renter_is_by_name(renter);
        if (!another_may_do && fail_over(renter, offer, err))
            continue;
        if (!another_may_do) {
            dt_err_prefix(err, "renting %s", offer->id);
            return NULL;
        }
        say("offer %s: %s", offer->id, err->msg);
        strings_add(&cluster->pool, &renter->zoning.sold_out, offer->id);
    }
    const char *zone = zones_current(&renter->zoning, cluster, vacancy->index);
    dt_err_set(err, DT_ENOTFOUND, "again, with looser filters or a higher --max-price",
               "no offer is left%s%s at $%.3f an hour or less", zone ? " in " : "",
               zone ? zone : "", renter->price_limit);
    return NULL;
}
