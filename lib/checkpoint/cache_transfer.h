/* Copying a version between two caches. Only what the taker lacks is sent, from where an earlier
 * copy broke off, and nothing counts until its hash is right. */
#pragma once

#include "lib/checkpoint/cache.h"
#include "lib/files/file_send.h"

/* Both are for either end of a call. `meter` is told of the bytes that pass. */
int checkpoint_cache_give(struct rpc_call *call, const char *cache, const Dt__Version *version,
                          struct transfer_meter meter, struct dt_err *err);
/* Takes what the giver has, which may be only a part. `expected` NULL takes any version. One thread
 * at a time may take into a cache. */
int checkpoint_cache_take(struct rpc_call *call, const char *cache, const Dt__Version *expected,
                          struct transfer_meter meter, struct dt_err *err);

/* Whole ReadVersion and WriteVersion calls. After DT_EPROTO, `doubts` has the giver check its copy.
 */
int checkpoint_cache_pull(struct link *link, const char *cache, const Dt__Version *version,
                          bool doubts, struct transfer_meter meter, struct dt_err *err);
int checkpoint_cache_push(struct link *link, const char *cache, const Dt__Version *version,
                          struct transfer_meter meter, struct dt_err *err);
