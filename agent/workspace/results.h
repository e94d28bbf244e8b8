/* Deciding which files in the workspace are results. */
#pragma once

#include "agent/workspace/workspace.h"
#include "lib/files/file_list.h"

struct results_query {
    struct strings paths; /* files and folders to take whole */
    /* Which other files that jobs wrote, as scope.h has it. */
    enum {
        NO_OTHERS,
        EARLIER_JOBS,
        ALL_JOBS
    } others;
    bool has_succeeded;     /* otherwise saves that were set aside as torn are results too */
    bool takes_ray_results; /* which Ray Train writes in the home folder */
    bool is_rented;
};

/* For a job's own results. `spec` is NULL if there has been no job. */
struct results_query results_query_for(const Dt__JobSpec *spec, bool has_succeeded);
int results_list(struct workspace *workspace, const struct results_query *query, struct pool *pool,
                 struct file_list *list, Dt__ResultsSummary *summary, struct dt_err *err);
