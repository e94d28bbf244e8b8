/* The Run call: one shell command in the workspace, with its output streamed back. */
#pragma once

#include "agent/node/local_node.h"
#include "proto/rpc.h"

/* `job` lends its variables and secrets, and may be NULL. The command ends with the call. */
int command_run(struct rpc_call *call, const Dt__RunRequest *request, struct local_node *node,
                const Dt__JobSpec *job, struct dt_err *err);
