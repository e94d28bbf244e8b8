/* Calls to vast.ai's HTTP API: the key, retries, and what its many kinds of failure mean. */
#pragma once

#include "coordinator/base/json.h"
#include "coordinator/machine/provider.h"

#define SECONDS_A_DAY 86400

/* The keys to try, in the official CLI's order: $VAST_API_KEY, or else a two-factor session and
 * then the stored key. */
struct strings vast_keys(struct pool *pool);

enum vast_manner {
    VAST_REPEATABLE,
    VAST_ONCE,   /* sent again only after a refusal that shows that it had no effect */
    VAST_PUBLIC, /* repeatable, and works without a key */
};

/* Returns a reply that reports success, or that names a new instance. Otherwise the code says what
 * happened: DT_EDENIED for the key, DT_ENOTFOUND for an offer or instance that is gone, DT_EEXISTS
 * for what is done already, DT_ESTATE for the account, DT_ELIMIT for its search quota, and a
 * transient one if the call may or may not have taken effect. `body` may be NULL. The provider's
 * first call must come from a single thread. */
cJSON *vast_call(struct provider *provider, enum vast_manner manner, const char *method,
                 const char *path, const cJSON *body, struct dt_err *err);
char *vast_url(struct pool *pool, const char *path); /* of a path that starts with '/' */
