#include "coordinator/machine/warm_hosts.h"

#include <stdlib.h>
#include <time.h>

#include "common/text.h"
#include "coordinator/base/home.h"

#define WARM_HOSTS "warm-hosts"
#define WARM_SECONDS (3L * 24 * 3600)

/* An entry is this, then when the image was there. */
static const char *entry_prefix(struct pool *pool, const struct offer *offer)
{
    return offer->provider && offer->host && offer->image
               ? pool_printf(pool, "%s:%s %s ", offer->provider->name, offer->host, offer->image)
               : NULL;
}

static bool is_warm(const struct strings *entries, const char *prefix)
{
    for (size_t i = 0; prefix && i < entries->count; i++) {
        const char *when = text_after(entries->items[i], prefix);
        if (when && time(NULL) - WARM_SECONDS < strtoll(when, NULL, 10))
            return true;
    }
    return false;
}

void warm_hosts_add(const struct machine *machine)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *prefix = entry_prefix(&pool, &machine->terms);
    if (prefix)
        home_list_add(WARM_HOSTS, pool_printf(&pool, "%s%lld", prefix, (long long)time(NULL)));
}

void warm_hosts_mark(struct offers *offers)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings entries = home_list_load(&pool, WARM_HOSTS);
    for (size_t i = 0; i < offers->count; i++)
        offers->items[i].has_image = is_warm(&entries, entry_prefix(&pool, &offers->items[i]));
}
