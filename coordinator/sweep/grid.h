/* From a sweep's flags to its trials. */
#pragma once

#include "coordinator/sweep/trials_file.h"
#include "lib/settings/settings.h"

/* Every row of --trials with every point of --grid, or a --sample of those. The same flags always
 * draw the same sample, and a larger one holds the smaller. Fails if a placeholder is mistyped. */
int grid_list_trials(struct pool *pool, const struct settings *settings, struct rows *rows,
                     struct dt_err *err);
