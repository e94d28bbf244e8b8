/* A sweep's trials as JSON, from which all else that is shown of them is made. */
#pragma once

#include "coordinator/base/json.h"
#include "proto/message.h"

/* `results` is the sweep's folder, or NULL. */
cJSON *trial_to_json(const Dt__Trial *trial, const Dt__StoredTrial *record, const char *results);
void trial_set_metrics(cJSON *trial, const Dt__Progress *progress);

struct trial_counts {
    size_t all, failed, unfinished;
};

/* Those of the latest command, the best first if it has a --best. `counts` may be NULL. Unless a
 * supervisor `is_at_work`, a trial that was running counts as stopped. */
cJSON *trials_to_json(const char *key, const Dt__StoredSweep *book, bool is_at_work,
                      struct trial_counts *counts);
cJSON *trials_of_run(const Dt__StoredRun *record); /* NULL if it is NULL, or no sweep */
