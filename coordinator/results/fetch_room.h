/* Whether a fetch can finish: on the laptop's disk, and within the money that is left. */
#pragma once

#include "coordinator/results/fetch_names.h"

/* Call it once the names are divided and the output folder is open. Counts only what is sure to
 * travel. DT_ELIMIT, with the size and a command to try, if the fetch should not begin. */
int fetch_check_room(struct fetch *fetch, struct dt_err *err);
