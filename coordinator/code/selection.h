/* The rules for which files of a folder are its code. docs/reference/jobs.md gives their order. */
#pragma once

#include "coordinator/code/bundle.h"

/* Fills in the bundle's files and omissions, from its folder. */
int selection_make(struct pool *pool, struct bundle *bundle, struct dt_err *err);
