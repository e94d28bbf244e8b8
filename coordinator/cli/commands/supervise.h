#pragma once

#include "coordinator/cli/shared/command.h"
#include "coordinator/supervise/supervisor.h"

/* Supervises until the end, or with --detach leaves that to a process of its own. `lock` is from
 * run_lock(), and is closed. */
int supervise_as_asked(struct args *args, struct supervision supervision, int *lock,
                       struct dt_err *err);
/* Asks the provider, and if anything bills, says so after any error. Returns the exit code, or -1
 * if the error has yet to be shown. */
int say_what_still_bills(const char *name, const char *provider, int code,
                         const struct dt_err *err);
/* Takes up a run that has machines and no supervisor. */
int supervise_run(struct args *args, const Dt__StoredRun *record, struct dt_err *err);

const Dt__StoredRun *unfinished_sweep(struct pool *pool, const char *cluster); /* or NULL */
/* Has a supervisor stop it, bring its trials home and give back its machines. Only a supervisor
 * notes which trials need not run again. */
int wind_up_sweep(const struct args *args, const Dt__StoredRun *record, struct dt_err *err);
