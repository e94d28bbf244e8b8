/* The laptop's list of runs: one folder for each in DTRAIN_HOME/runs, which outlasts its cluster.
 */
#pragma once

#include "coordinator/code/bundle.h"
#include "lib/settings/settings.h"

#define RECORD_DIFF "changes.diff"

enum {
    RUN_NAME_LIMIT = 64
};

struct run_records {
    Dt__StoredRun **items; /* oldest first */
    size_t count;
};

char *record_path(struct pool *pool, const char *id, const char *name); /* "" for the folder */
int record_check_name(const char *name, struct dt_err *err);            /* which may be NULL */
/* The caller adds the cluster, the provider and the folder. */
Dt__StoredRun *record_new(struct pool *pool, const char *id);
/* Takes down what the run runs now, with the code's commit and uncommitted changes. Settings that
 * are no job's stay as they were, if the record has any. */
void record_describe(struct pool *pool, Dt__StoredRun *record, const struct settings *settings,
                     const Dt__JobSpec *spec, const struct bundle *bundle);
/* For a run that has the earlier one's code, and so its commit and changes. */
void record_carry_on(struct pool *pool, Dt__StoredRun *record, const Dt__StoredRun *earlier);
/* The run has begun by now, so a failure is only a warning. */
void record_save(Dt__StoredRun *record);
Dt__StoredRun *record_load(struct pool *pool, const char *id); /* or NULL */
/* One that cannot be read is warned of, and left out. */
struct run_records records_list(struct pool *pool);

enum run_naming {
    NAMED_IN_FULL,
    NAMED_IN_PART /* the start of an id will do */
};

/* By its id or its job's, or the latest of that name. DT_ENOTFOUND if there is none. */
Dt__StoredRun *record_find(struct pool *pool, const char *word, enum run_naming naming,
                           struct dt_err *err);
/* The settings that it was given, with absolute paths. */
int record_settings(struct pool *pool, const Dt__StoredRun *record, struct settings *settings,
                    struct dt_err *err);
