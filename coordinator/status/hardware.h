#pragma once

#include "coordinator/cluster/cluster.h"

/* A table of the surveyed nodes' GPUs and one of their hosts, each after an empty line. */
void print_hardware(struct pool *pool, struct nodes nodes);
