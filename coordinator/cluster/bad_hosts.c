#include "coordinator/cluster/bad_hosts.h"

#include <stdlib.h>
#include <time.h>

#include "common/text.h"

#define BAD_HOSTS "bad-hosts"
#define BAN_SECONDS (14L * 24 * 3600)

/* An entry is this, then when the host was found bad. */
static const char *host_prefix(struct cluster *cluster, const char *host)
{
    return pool_printf(&cluster->pool, "%s:%s ", cluster->provider.ops->name, host ? host : "");
}

static bool is_banned(const struct strings *entries, const char *prefix)
{
    for (size_t i = 0; i < entries->count; i++) {
        const char *when = text_after(entries->items[i], prefix);
        if (when && time(NULL) - BAN_SECONDS < strtoll(when, NULL, 10))
            return true;
    }
    return false;
}

void bad_hosts_drop(struct cluster *cluster, struct offers *offers)
{
    struct strings bad = home_list_load(&cluster->pool, BAD_HOSTS);
    size_t kept = 0;
    for (size_t i = 0; i < offers->count; i++)
        if (!is_banned(&bad, host_prefix(cluster, offers->items[i].host)))
            offers->items[kept++] = offers->items[i];
    offers->count = kept;
}

void bad_hosts_add(struct cluster *cluster, const struct machine *machine)
{
    if (machine->terms.host)
        home_list_add(BAD_HOSTS, pool_printf(&cluster->pool, "%s%lld",
                                             host_prefix(cluster, machine->terms.host),
                                             (long long)time(NULL)));
}
