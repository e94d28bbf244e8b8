#include "coordinator/machine/provider.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *machine_state_name(enum machine_state state)
{
    static const char *const names[] = {"running", "booting", "stopped",
                                        "offline", "broken",  "broken"};
    return names[state];
}

bool provider_is_set_up(const struct provider_ops *ops)
{
    AUTO(pool_free) struct pool pool = {0};
    return !ops->account_keys || ops->account_keys(&pool).count > 0;
}

struct offer offer_unknown(const char *id)
{
    struct offer offer = {.id = id};
    offer.gpus = offer.vram_gb = offer.disk_gb = offer.reliability = NAN;
    offer.price_per_hour = offer.bid = offer.download_mbps = offer.upload_mbps = NAN;
    offer.download_price_per_gb = offer.upload_price_per_gb = NAN;
    offer.disk_price_per_hour = offer.least_bid = NAN;
    return offer;
}

static struct strings copy_strings(struct pool *pool, struct strings original)
{
    struct strings copy = {0};
    for (size_t i = 0; i < original.count; i++)
        strings_add(pool, &copy, pool_string(pool, original.items[i]));
    return copy;
}

struct machine machine_copy(struct pool *pool, const struct machine *machine)
{
    struct machine copy = *machine;
    const char **texts[] = {
        &copy.id,
        &copy.cluster,
        &copy.tag,
        &copy.detail,
        &copy.ended_job,
        &copy.idle_job,
        &copy.terms.id,
        &copy.terms.host,
        &copy.terms.gpu_name,
        &copy.terms.location,
        &copy.terms.region,
        &copy.terms.image,
        &copy.successor.ssh_key,
        &copy.successor.gpu_name,
        &copy.successor.region,
        &copy.successor.image,
        &copy.successor.providers,
        &copy.ssh_routes[0].host,
        &copy.ssh_routes[1].host,
        &copy.ssh_user,
        &copy.ssh_key,
        &copy.host_key_alias,
        &copy.token,
        &copy.public_host,
        &copy.agent_path,
        &copy.state_folder,
        &copy.before_start,
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        *texts[i] = *texts[i] ? pool_string(pool, *texts[i]) : NULL;
    copy.successor.names = copy_strings(pool, machine->successor.names);
    copy.agent_flags = copy_strings(pool, machine->agent_flags);
    return copy;
}

static int compare_prices(const void *left, const void *right)
{
    const struct offer *a = left, *b = right;
    int order = (a->price_per_hour > b->price_per_hour) - (a->price_per_hour < b->price_per_hour);
    return order ? order : strcmp(a->id, b->id);
}

void offers_sort_by_price(struct offers *offers)
{
    if (offers->count)
        qsort(offers->items, offers->count, sizeof *offers->items, compare_prices);
}

bool machine_id_is_lower(const char *left, const char *right)
{
    return strlen(left) != strlen(right) ? strlen(left) < strlen(right) : strcmp(left, right) < 0;
}
