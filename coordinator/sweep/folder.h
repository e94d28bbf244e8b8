/* A sweep's results folder. It names its sweep, as trial-001 of another is another trial. */
#pragma once

#include "common/err.h"

#define SWEEP_TABLE "trials.csv"

bool sweep_folder_is_own(const char *folder, const char *key);
/* Fails if another sweep is at work in it. */
int sweep_folder_check_free(const char *folder, const char *key, struct dt_err *err);
/* Moves any trials that it has out of the way. */
int sweep_folder_begin(const char *folder, const char *key, struct dt_err *err);
