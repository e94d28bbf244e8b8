/* A sweep's trials in words, as a table and as trials.csv. */
#pragma once

#include "coordinator/sweep/trials_json.h"

/* "lr=1e-3 seed=0" and "loss 0.52, val_loss 0.61", from one trial's JSON. */
char *trial_params_text(struct pool *pool, const cJSON *trial);
char *trial_metrics_text(struct pool *pool, const cJSON *trial);

/* Writes trials.csv, and adds "trials" to `json`, or with NULL prints them. Returns the exit code.
 */
int sweep_report(const char *key, cJSON *json);
