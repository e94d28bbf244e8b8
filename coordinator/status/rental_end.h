/* The date at which a rental is over. The machine then stops for good, and its disk is deleted. */
#pragma once

#include "coordinator/cluster/cluster.h"

/* In local time, or "-" if it has none. */
const char *rental_end_text(struct pool *pool, const struct offer *terms);
/* Warns of each rental that will be over within two days of the end of a job of this length. */
void rental_end_warn(struct nodes nodes, int64_t job_ms);
