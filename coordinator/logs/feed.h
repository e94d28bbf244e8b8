/* The logs of several nodes, merged in order of time. Each node is read from an offset, so a
 * broken connection costs no line and repeats none. */
#pragma once

#include "coordinator/cluster/jobs.h"
#include "coordinator/logs/printer.h"

/* Reads what `request` selects from every node of the jobs, until the point that it names or the
 * deadline (DT_ETIMEOUT). Sets `failed` on each node whose log could not be read to that point. */
int log_feed_run(struct cluster_jobs jobs, const Dt__LogRequest *request, int64_t deadline,
                 struct printer *printer, struct dt_err *err);
/* The same, but it keeps up with a job whose nodes are replaced, unless `cluster` is NULL. */
int log_feed_follow(const struct cluster *cluster, struct cluster_jobs jobs,
                    const Dt__LogRequest *request, int64_t deadline, struct printer *printer,
                    struct dt_err *err);
