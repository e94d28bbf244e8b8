/* The Logs call: a spool's records, in batches, from an offset. */
#pragma once

#include "agent/logs/spool.h"
#include "proto/rpc.h"

/* `is_over` says whether the point that the request waits for has come, or is negative if the
 * caller must ask again. Whoever changes its
 * answer calls spool_wake(). */
int log_stream_serve(struct rpc_call *call, const Dt__LogRequest *request, struct spool *spool,
                     int (*is_over)(void *context, Dt__LogUntil until), void *context,
                     struct dt_err *err);
