/* Which files would be lost with this node's container. */
#pragma once

#include "agent/run/flags.h"
#include "agent/service/service.h"

/* With --results-log, adds these lines to a file that is among them. */
void outputs_add_to_log(const struct run_flags *flags, const struct local_node *node, int64_t rank,
                        const struct buf *lines);
/* Regular files, sorted, each with its `origin`. What a bucket cannot hold is named in `left_out`.
 */
int outputs_list(const struct run_flags *flags, struct service *service, struct pool *pool,
                 struct file_list *list, struct strings *left_out, struct dt_err *err);
