#pragma once

#include "common/buf.h"
#include "common/err.h"
#include "coordinator/base/checkup.h"

struct live_run {
    struct pool *pool;
    struct checkup *checkup;
    const char *program, *cluster, *providers;
    const char *folder; /* for the job and its results; removed at the end */
    int64_t deadline;   /* at which the cap would be reached */
    struct buf transcript;
};

/* steps.c. The first stops at a step that fails, as the later ones build on it. */
void live_try_machines(struct live_run *run);
void live_destroy(struct live_run *run);

/* report.c. The findings from `first_live` on are the run's own. */
int live_write_report(const struct live_run *run, size_t first_live, const char *path,
                      struct dt_err *err);
