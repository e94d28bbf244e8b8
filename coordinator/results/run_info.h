/* The folder among a run's results that says how they came about. It holds no secret. */
#pragma once

#include "coordinator/runs/receipt.h"
#include "coordinator/runs/run.h"

#define RUN_INFO_FOLDER "dtrain-run"

/* Into `folder`, which is made if need be. The results are home by now, so a failure is only a
 * warning. A platform's run has no ledger. */
void run_info_write(const struct run *run, const char *folder, const struct receipt *receipt,
                    const struct ledger *ledger);
