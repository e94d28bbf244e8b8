#include "coordinator/providers/provider.h"

#include <math.h>

#include "common/text.h"

extern const struct provider_ops vast_provider, local_provider, ssh_provider;

const struct provider_ops *const all_providers[] = {&vast_provider, &local_provider, &ssh_provider,
                                                    NULL};

const struct provider_ops *provider_find(const char *name, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct nearest nearest = {.typed = name};
    struct strings names = {0};
    for (const struct provider_ops *const *ops = all_providers; *ops; ops++) {
        if (text_equal((*ops)->name, name))
            return *ops;
        nearest_offer(&nearest, (*ops)->name);
        strings_add(&pool, &names, (*ops)->name);
    }
    dt_err_set(err, DT_EUSAGE, NULL, "unknown provider '%s'", name);
    dt_err_hint(err, "--provider %s",
                nearest.best ? nearest.best : strings_join(&pool, &names, "|"));
    return NULL;
}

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
    return offer;
}
