/* Every provider of machines. */
#pragma once

#include "coordinator/machine/provider.h"

/* Ends with NULL. The first is the default. */
extern const struct provider_ops *const all_providers[];

const struct provider_ops *provider_find(const char *name, struct dt_err *err);
bool provider_exists(const char *name); /* false for a platform's name too */
