/* Finding a figure in a finished trial's log, for a --best that is given only afterwards. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

/* `metrics` are as for --metric. Only one that is named `score`, and that the trial lacks, is read.
 */
int trial_rescore(const char *key, uint32_t number, const char *score,
                  const struct strings *metrics, struct dt_err *err);
