/* Watches the node's GPUs for Xid errors while workers run, through a child that loads NVML. */
#pragma once

#include "agent/logs/spool.h"
#include "agent/node/local_node.h"

struct xid_watch;

/* NULL if there are no GPUs, which the other two accept. Events are noted in `spool`, and with
 * `may_complain` so is a failure to watch. `view` must outlive the watch. */
struct xid_watch *xid_watch_start(struct local_node *node, const struct local_node_view *view,
                                  struct spool *spool, bool may_complain, size_t workers);
void xid_watch_stop(struct xid_watch *watch);
/* XID_LOG until the workers have to be restarted, and then with the reason. */
enum xid_action xid_watch_trouble(struct xid_watch *watch, char *why, size_t size);
