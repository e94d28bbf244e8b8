/* Hosts that have failed, which this laptop then avoids for two weeks. */
#pragma once

#include "coordinator/cluster/cluster.h"

void bad_hosts_add(struct cluster *cluster, const struct machine *machine);
void bad_hosts_drop(struct cluster *cluster, struct offers *offers);
