/* The listing of a provider that has no API: one small file for each machine, in DTRAIN_HOME. */
#pragma once

#include "coordinator/providers/provider.h"

/* Keeps the machine's provider, id, cluster, index, SSH key and token. */
int roster_add(const struct machine *machine, struct dt_err *err);
/* In order of cluster and index. */
int roster_list(struct provider *provider, struct machines *out, struct dt_err *err);
int roster_remove(struct provider *provider, const struct machine *machine, struct dt_err *err);
