/* Either end of a Forward call, once the port is open. */
#pragma once

#include "proto/rpc.h"

/* Copies between the socket and the call until both ways have ended. The link is of no further use.
 */
void forwarding_run(struct rpc_call *call, int fd);
