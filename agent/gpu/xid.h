/* What the driver's Xid errors call for, after NVIDIA's catalogue. */
#pragma once

#include "common/pool.h"

enum xid_action {
    XID_LOG,
    XID_RESTART,      /* the job, on the same node */
    XID_RESTART_ONCE, /* and replace the node if it comes again */
    XID_REPLACE
};

enum xid_action xid_action(uint32_t xid);
char *xid_describe(struct pool *pool, uint32_t xid); /* "Xid 79 (it has fallen off the bus)" */
