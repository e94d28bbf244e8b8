/* Machines that were rented, and that the provider's listing does not show. */
#pragma once

#include "coordinator/machine/provider.h"

/* How long after its request a machine may still turn up. */
int64_t unlisted_lag_ms(const struct provider_ops *ops);
/* Goes on asking for as long as a machine rented at `asked_at` may be unknown to the provider. */
int unlisted_destroy(struct provider *provider, const struct machine *machine, int64_t asked_at,
                     struct dt_err *err);
