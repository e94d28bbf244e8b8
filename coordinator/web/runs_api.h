/* What the dashboard tells of this laptop's runs. None of it takes the network. */
#pragma once

#include "coordinator/base/json.h"

cJSON *runs_api_list(void); /* as `runs --json` */
/* These return NULL if there is no such thing. `trial` is "" for a run's own curves. */
cJSON *runs_api_trials(const char *run_id);
cJSON *runs_api_curves(const char *run_id, const char *trial);
