/* Giving machines back, and making sure that they are gone. */
#pragma once

#include "coordinator/cluster/cluster.h"

/* Destroys the nodes' machines, then lists until their providers no longer show them. Sets `failed`
 * on each one that may still be there, and returns how many those are. */
size_t teardown_destroy(struct nodes nodes);

/* For failed nodes that may hold results: stops their machines, and adds to each one's error what
 * it still bills for. */
void teardown_stop(struct nodes nodes);
