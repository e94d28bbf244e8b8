/* The listing of a provider that has no API: one small file for each machine, in DTRAIN_HOME. */
#pragma once

#include "coordinator/machine/provider.h"

/* Keeps the machine's provider, id, cluster, index, SSH key and token. */
int machine_files_add(const struct machine *machine, struct dt_err *err);
/* In order of cluster and index. */
int machine_files_list(struct provider *provider, struct machines *out, struct dt_err *err);
int machine_files_remove(struct provider *provider, const struct machine *machine,
                         struct dt_err *err);
