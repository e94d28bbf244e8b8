/* The code in the workspace: bringing it into line with the owner's folder. */
#pragma once

#include "agent/workspace/workspace.h"
#include "lib/files/file_list.h"

/* The PushCode call. */
int code_receive(struct rpc_call *call, struct workspace *workspace, struct pool *pool,
                 struct dt_err *err);
/* What the last push brought, sorted. Empty if there was none, or its list cannot be read. */
struct file_list code_last_pushed(const struct workspace *workspace, struct pool *pool);
