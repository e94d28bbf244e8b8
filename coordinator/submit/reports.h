/* The last status that each node has put in the journal. */
#pragma once

#include "lib/job/journal.h"

/* Start with only `count`, the number of nodes. */
struct reports {
    size_t count;
    struct report *items;
};

/* Passes over a record that is no piece of a status. */
void reports_take(struct reports *reports, uint32_t node, const struct log_record *record);
/* NULL if it has not reported. */
Dt__NodeStatus *reports_get(const struct reports *reports, struct pool *pool, uint32_t node);
void reports_free(struct reports *reports);
