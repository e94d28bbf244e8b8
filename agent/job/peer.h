/* The one way in which an agent reaches another. */
#pragma once

#include "proto/rpc.h"

/* A greeted link to the member's stream port, under the job's key. */
struct link *peer_dial(const Dt__JobSpec *job, const Dt__Member *peer, int64_t deadline,
                       struct dt_err *err);
