/* What this laptop keeps of a cluster's latest run: a job, and any that have replaced it. */
#pragma once

#include <sys/types.h>

#include "coordinator/code/bundle.h"
#include "lib/billing/ledger.h"

struct run {
    struct pool *pool;
    const char *cluster, *id, *folder;
    const char *output;    /* absolute, or NULL for the usual folder */
    int64_t keep_until_ms; /* on the wall clock; 0 unless the machines are being kept */
    bool is_finished;
};

/* DT_ENOTFOUND if this laptop knows of none. */
int run_load(struct pool *pool, const char *cluster, struct run *run, struct dt_err *err);
/* Makes it the latest. The one before is shelved. */
int run_begin(struct pool *pool, const char *cluster, const char *id, struct run *run,
              struct dt_err *err);
int run_save(const struct run *run, struct dt_err *err);
/* Tells a supervisor on this laptop that the cluster is being destroyed. */
void run_cancel(const char *cluster);
bool run_has_outcome(const char *cluster); /* a supervisor has seen the job end */
bool run_is_cancelled(const struct run *run);
/* Tells a supervisor on this laptop, now or later, never to start that job again. */
void run_note_replaced(const char *cluster, const char *job_id);
bool run_job_is_replaced(const struct run *run, const char *job_id);
bool run_has_supervisor(const char *cluster); /* on this laptop */
/* Tells a supervisor on this laptop to end a job that no node has yet. */
bool run_ask_to_stop(const char *cluster);
int run_order_stop(const struct run *run, struct dt_err *err); /* also one that is yet to start */
bool run_is_asked_to_stop(const struct run *run);
bool run_is_over(const char *cluster);
/* Keeps other supervisors on this laptop out. Returns a descriptor to close. */
int run_lock(const char *cluster, int64_t patience_ms, struct dt_err *err);

/* Starts `dtrain supervise` for it, which writes to RUN_SUPERVISOR_LOG. `providers` may be NULL. */
pid_t run_supervise_in_background(const struct run *run, const char *program, const char *providers,
                                  struct dt_err *err);
/* This DTRAIN_HOME supervises it for a laptop, which will fetch all that is kept here. */
int run_make_delegated(const struct run *run, struct dt_err *err);
bool run_is_delegated(const struct run *run);

enum run_stage {
    RUN_FORMED,
    RUN_CONCLUDED /* its results are fetched, and its machines given back or kept */
};

/* Returns at that stage, at the deadline, or as soon as no supervisor on this laptop is at work. */
void run_await(const char *cluster, enum run_stage stage, int64_t deadline);

char *run_path(struct pool *pool, const struct run *run, const char *name);
#define RUN_LEDGER "book"
#define RUN_CHECKPOINT_CACHE "checkpoints"
#define RUN_CODE "code"
#define RUN_LOGS "logs"
#define RUN_CURVES "curves"
#define RUN_OUTCOME "outcome"
#define RUN_STATUS "status"
#define RUN_SPEC "job"
#define RUN_SUPERVISOR_LOG "supervisor.log"
#define RUN_STOPPING "stopping"
#define RUN_CANCELLED "cancelled"
#define RUN_ENDING "ending.json" /* of a delegated run */

int run_save_spec(const struct run *run, const Dt__JobSpec *spec, struct dt_err *err);
Dt__JobSpec *run_load_spec(const struct run *run, struct dt_err *err);
void run_save_outcome(const struct run *run, const Dt__JobStatus *status); /* NULL forgets it */
const Dt__JobStatus *run_load_outcome(const struct run *run);              /* or NULL */
/* The latest that a supervisor has heard. */
void run_save_status(const struct run *run, const Dt__JobStatus *status);
const Dt__JobStatus *run_load_status(const struct run *run); /* or NULL */
/* The outcome, if it says that this job has ended. */
const Dt__JobStatus *run_outcome_of(const struct run *run, const char *job_id);
/* Deletes the secrets, the code and, unless they may be the only copy, the checkpoints. */
void run_tidy(struct run *run, bool keep_checkpoints);

/* shelf.c. The first two do nothing for a run that has no record. */
void run_keep_for_resuming(const struct run *run); /* its code and saves, unless it has succeeded */
void run_shelve(const struct run *run);            /* as another takes its place */
/* In its cluster's place, or else finished and on the shelf. */
struct run run_of_record(struct pool *pool, const Dt__StoredRun *record);
int checkpoint_cache_share(const char *from, const char *to, struct dt_err *err);

/* seed.c. Replacements get the code as it was at the start, whatever is edited meanwhile. */
int run_keep_code(const struct run *run, const struct bundle *bundle, struct dt_err *err);
int run_open_code(const struct run *run, struct pool *pool, struct bundle *bundle,
                  struct dt_err *err);
/* Makes a version of the folder in `cache`, for --resume-from. */
Dt__Version *checkpoint_cache_seed(struct pool *pool, const char *cache, const char *folder,
                                   struct dt_err *err);
