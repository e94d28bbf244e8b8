/* What a run has cost, and where its time went. */
#pragma once

#include "proto/book.h"

/* What the book does not say. Any may be left out. */
struct receipt {
    const char *job_id, *state, *folder;
    double budget;
    int64_t safe_ms; /* the work in the newest copy, for a job that ends with a loss; or 0 */
    size_t stopped_nodes;
    double stopped_price_per_day;
};

void receipt_print(const struct receipt *receipt, const struct book *book, bool as_json);
/* The events by time, in `pool`. */
Dt__Event **book_timeline(const struct book *book, struct pool *pool);
