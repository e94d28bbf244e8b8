/* A sweep's trials as JSON, as a table and as trials.csv. */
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
/* "lr=1e-3 seed=0" and "loss 0.52, val_loss 0.61", from one trial's JSON. */
char *trial_params_text(struct pool *pool, const cJSON *trial);
char *trial_metrics_text(struct pool *pool, const cJSON *trial);

/* Writes trials.csv, and adds "trials" to `json`, or with NULL prints them. Returns the exit code.
 */
int sweep_report(const char *key, cJSON *json);
