/* Copying a version between two vaults. Only what the taker lacks is sent, from where an earlier
 * copy broke off, and nothing counts until its hash is right. */
#pragma once

#include "proto/file_send.h"
#include "proto/vault.h"

/* Both are for either end of a call. `meter` is told of the bytes that pass. */
int vault_give(struct rpc_call *call, const char *vault, const Dt__Version *version,
               struct transfer_meter meter, struct dt_err *err);
/* Takes what the giver has, which may be only a part. `expected` NULL takes any version. One thread
 * at a time may take into a vault. */
int vault_take(struct rpc_call *call, const char *vault, const Dt__Version *expected,
               struct transfer_meter meter, struct dt_err *err);

/* Whole ReadVersion and WriteVersion calls. After DT_EPROTO, `doubts` has the giver check its copy.
 */
int vault_pull(struct link *link, const char *vault, const Dt__Version *version, bool doubts,
               struct transfer_meter meter, struct dt_err *err);
int vault_push(struct link *link, const char *vault, const Dt__Version *version,
               struct transfer_meter meter, struct dt_err *err);
