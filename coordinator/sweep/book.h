/* What the laptop keeps of a sweep, in DTRAIN_HOME/sweeps/KEY. It outlasts the sweep's runs, so
 * that the same command goes on where the last one left off. Each trial has a folder there, which
 * one thread at a time may write. */
#pragma once

#include "lib/job/trial.h"

#define BOOK_SAVES "checkpoints" /* in a trial's folder, as the next */
#define BOOK_CURVES "curves"

char *book_folder(struct pool *pool, const char *key);
char *book_trial_path(struct pool *pool, const char *key, uint32_t number, const char *name);
char *book_log_path(struct pool *pool, const char *key, uint32_t number, size_t turn);

/* An empty one if there is none, and NULL if it cannot be read. */
Dt__StoredSweep *book_load(struct pool *pool, const char *key, struct dt_err *err);
int book_save(const char *key, Dt__StoredSweep *book, struct dt_err *err);
const Dt__Trial *book_find_trial(const Dt__StoredSweep *book, uint32_t number); /* or NULL */

/* One that has no record is queued. */
Dt__StoredTrial *book_load_trial(struct pool *pool, const char *key, uint32_t number);
int book_save_trial(const char *key, uint32_t number, Dt__StoredTrial *trial, struct dt_err *err);

const char *trial_state_name(Dt__TrialState state);
bool trial_is_done(Dt__TrialState state); /* and so is not run again by the same command */
double trial_dollars(const Dt__StoredTrial *trial);
