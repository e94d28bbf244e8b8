#include "storage/keeper.h"

#include "common/env.h"
#include "storage/internal.h"

static int locate(struct store *store, enum purpose purpose, enum holder holder,
                  const Dt__Object *object, struct pool *pool, struct access *access,
                  struct dt_err *err)
{
    (void)holder, (void)err;
    access->method = purpose == TO_WRITE ? "PUT" : NULL;
    access->url = pool_printf(pool, "http://%s/%s", store->bucket, object->key);
    access->bearer = env_own(KEEPER_KEY_VARIABLE);
    return 0;
}

static int list(struct store *store, const struct listing *listing, struct dt_err *err)
{
    (void)listing;
    return dt_fail(err, DT_EUNSUPPORTED, NULL, "%s holds only a job's saves", store->address);
}

const struct store_ops keeper_store = {KEEPER_SCHEME, list, .locate = locate};
