/* What a `dtrain sweep` has to do, given what earlier ones have done. */
#pragma once

#include "coordinator/code/bundle.h"
#include "coordinator/sweep/grid.h"

struct agenda {
    const char *key;
    struct rows rows; /* none, to go on with those of the book's latest command */
    bool is_fresh;

    /* Filled in: */
    Dt__StoredSweep *book;
    bool has_new_folder; /* or one that has none of its results */
};

/* Sweeps that share a key differ only in their trials, and in the machines that run them. */
const char *agenda_key(struct pool *pool, const struct settings *settings);
/* Adds the metric that --best needs, if no flag has it. */
int agenda_read_best(struct pool *pool, struct settings *settings, struct dt_err *err);
/* Makes the job a sweep of the unfinished trials, of which there may be none. Writes nothing. */
int agenda_make(struct pool *pool, struct agenda *agenda, const struct settings *settings,
                const struct bundle *bundle, Dt__JobSpec *spec, struct dt_err *err);
/* Once it is sure to run, or has nothing to run. Failed trials start from nothing. */
int agenda_commit(const struct agenda *agenda, const Dt__JobSpec *spec, struct dt_err *err);
