/* Between the group's plain values and their messages. */
#pragma once

#include "agent/group/group.h"

/* NULL for no failure. Times travel as ages. */
Dt__Failure *failure_to_wire(struct pool *pool, const struct failure *failure, int64_t now);
void failure_from_wire(const Dt__Failure *wire, struct failure *failure, int64_t now);

Dt__Report *report_to_wire(struct pool *pool, const struct report *report,
                           const struct failure *failure, int64_t now);
struct report report_from_wire(const Dt__Report *wire);

Dt__Order *order_to_wire(struct pool *pool, const struct order *order, const struct failure *cause,
                         int64_t now);
struct order order_from_wire(const Dt__Order *wire);
