/* Runs as words and as JSON, for `runs`, `cost --since` and `serve`. */
#pragma once

#include "coordinator/base/json.h"
#include "coordinator/runs/record.h"

struct run_summary {
    const Dt__StoredRun *record;
    const char *state;
    const Dt__Progress *progress; /* or NULL */
    double rent, disk, traffic;   /* NaN at a platform */
    int64_t active_ms;            /* when it was last known to be going on */
    bool is_unwatched;            /* it has not ended, and no supervisor on this laptop has it */
};

struct run_summaries {
    struct run_summary *items; /* oldest first */
    size_t count;
};

/* By what the laptop knows, which takes no network. */
struct run_summaries runs_recall(struct pool *pool);
/* Asks how the unwatched ones stand, and adds those that another laptop has on rented machines. */
void runs_ask_providers(struct pool *pool, struct run_summaries *runs);
/* Such a run of another laptop's, or NULL. */
const Dt__StoredRun *runs_find_elsewhere(struct pool *pool, const char *id);

double run_dollars(const struct run_summary *run);
cJSON *runs_to_json(struct run_summaries runs);
void runs_print(struct run_summaries runs);
