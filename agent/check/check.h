/* The Check call: this node's part in `dtrain check`. */
#pragma once

#include "agent/mesh/mesh.h"

/* `offer` is told when the check's mesh is to be open to its members, and when no longer. It
 * refuses while another is. */
int check_serve(struct rpc_call *call, struct local_node *node,
                bool (*offer)(void *context, struct mesh *mesh, bool is_open), void *context,
                struct dt_err *err);
