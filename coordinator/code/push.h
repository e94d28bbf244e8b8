#pragma once

#include "coordinator/cluster/cluster.h"
#include "coordinator/code/bundle.h"

/* Brings every node's workspace into line with the bundle, sending only what differs. */
int push_code(struct nodes nodes, const struct bundle *bundle, struct dt_err *err);
int push_code_quietly(struct node *node, const struct bundle *bundle, struct dt_err *err);
