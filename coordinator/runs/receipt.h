/* What a run has cost, and where its time went. */
#pragma once

#include "coordinator/base/json.h"
#include "lib/billing/ledger.h"

/* What the ledger does not say. Any may be left out. */
struct receipt {
    const char *run_id, *job_id, *state, *folder;
    bool can_resume;
    bool is_sweep; /* whose nodes have no time in common to divide */
    double budget;
    int64_t safe_ms; /* the work in the newest copy, for a job that ends with a loss; or 0 */
    size_t stopped_nodes;
    double stopped_price_per_day;
};

void receipt_print(const struct receipt *receipt, const struct ledger *ledger, bool as_json);
cJSON *receipt_to_json(const struct receipt *receipt, const struct ledger *ledger);
/* What the ledger does not say, but for the run and its folder, to be printed elsewhere. */
void receipt_store(const struct receipt *receipt, cJSON *json);
struct receipt receipt_load(struct pool *pool, const cJSON *json);
/* The events by time, in `pool`. */
Dt__Event **ledger_timeline(const struct ledger *ledger, struct pool *pool);
