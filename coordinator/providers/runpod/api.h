/* Calls to RunPod's REST API, version 2: the key, retries, paging, and what its failures mean. */
#pragma once

#include "coordinator/base/json.h"
#include "coordinator/machine/provider.h"

/* keys.c. $RUNPOD_API_KEY, then those of ~/.runpod/config.toml. Only the first is used. */
struct strings runpod_keys(struct pool *pool);
/* That first one, or DT_EDENIED. */
const char *runpod_key(struct pool *pool, struct dt_err *err);

enum runpod_manner {
    RUNPOD_REPEATABLE,
    RUNPOD_RENTING, /* sent again only after a refusal that shows that it had no effect */
};

/* Returns a successful reply, which is an empty object if it has no body. Otherwise the code says
 * what happened: DT_EDENIED for the key, DT_ESTATE for the balance, DT_EEXISTS where a pod's state
 * does not allow it, DT_ENOTFOUND for what is gone or cannot be rented, and a transient one if the
 * call may or may not have taken effect. `path` follows "/v2", and `body` may be NULL. */
cJSON *runpod_call(enum runpod_manner manner, const char *method, const char *path,
                   const cJSON *body, struct dt_err *err);
/* Gone already is fine. */
int runpod_delete(const char *collection, const char *id, struct dt_err *err);
/* All the pages of "pods" or "templates", as one array. */
cJSON *runpod_list_all(const char *collection, struct dt_err *err);
/* The address of the service, without "/v2". */
char *runpod_origin(struct pool *pool);
