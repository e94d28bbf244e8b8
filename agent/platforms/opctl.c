#include "agent/platforms/opctl.h"

#include <stdlib.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"

#define USUAL_SYNC_FOLDER "artifacts" /* in the workspace, if the image names none */

/* All nodes are given the same variables, so DTRAIN_FOR_WORKER_NAME stands for a worker's NAME. */
static void take_roles_own(struct pool *pool, const char *role)
{
    struct strings all = env_own_list(pool);
    const char *prefix = pool_printf(pool, "DTRAIN_FOR_%s_", role);
    for (size_t i = 0; i < all.count; i++) {
        const char *rest = text_after(all.items[i], prefix);
        char *value = pool_string(pool, rest ? rest : "");
        const char *name = text_split(&value, '=');
        if (value)
            setenv(name, value, 1);
    }
}

int opctl_set_variables(struct pool *pool, const struct place *place, int64_t parameter_servers,
                        struct dt_err *err)
{
    const char *role = place->rank == 0                                 ? "MAIN"
                       : place->rank < place->nodes - parameter_servers ? "WORKER"
                                                                        : "PS";
    take_roles_own(pool, role);
    setenv("OCI__MODE", role, 1);
    setenv("OCI__MAIN_IP", place->nodes > 1 ? place->lead_host : "127.0.0.1", 1);
    const char *synced = path_absolute(pool, env_own_or(OPCTL_SYNC_VARIABLE, USUAL_SYNC_FOLDER));
    setenv(OPCTL_SYNC_VARIABLE, synced, 1);
    return folder_make(synced, 0777, err) < 0 ? dt_wrap(err, OPCTL_SYNC_VARIABLE) : 0;
}
