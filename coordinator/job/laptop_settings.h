/* What the laptop remembers of a job's settings, for a job that replaces it. A node must not choose
 * what the laptop reads or signs, so the settings that say so are inherited from here. */
#pragma once

#include "coordinator/job/sources.h"

struct laptop_settings {
    const char *code_folder;
    struct settings own;  /* those with the trait USES_LAPTOP */
    struct settings file; /* as the job file had them, to tell later what has been edited */
};

/* The job has started by now, so a failure is only a warning. Unless the job has one node to
 * itself, those of the cluster's earlier jobs are deleted. */
void laptop_settings_save(const char *cluster, const char *job_id,
                          const struct laptop_settings *settings);
/* `code_folder` stays NULL if this laptop did not start that job. Paths come back absolute. */
int laptop_settings_load(struct pool *pool, const char *cluster, const char *job_id,
                         struct laptop_settings *settings, struct dt_err *err);
