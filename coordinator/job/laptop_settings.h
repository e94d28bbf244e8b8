/* Those settings of a cluster's latest job that name the laptop's files or use its credentials. A
 * job that replaces it inherits them from here, as a node must not choose what the laptop reads or
 * signs. */
#pragma once

#include "coordinator/code/bundle.h"
#include "lib/settings/settings.h"

/* The job has started by now, so a failure is only a warning. */
void laptop_settings_save(const char *cluster, const char *job_id, const struct settings *settings,
                          const struct bundle *bundle);
/* Adds them to `settings`, but for data that has gone. `code_folder` is where the code was, or
 * NULL if this laptop did not start that job. */
int laptop_settings_load(struct pool *pool, const char *cluster, const char *job_id,
                         struct settings *settings, const char **code_folder, struct dt_err *err);
