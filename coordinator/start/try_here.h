/* --try: running a job on the laptop for a moment, before anything is paid for. */
#pragma once

#include "lib/settings/settings.h"

/* In a copy of the code, with one worker and no setup. Fails if the job does. */
int try_job_here(const struct settings *settings, struct dt_err *err);
