/* Which machines are a run's, and how long a new one waits for it. */
#pragma once

#include "coordinator/machine/provider.h"
#include "proto/message.h"

/* Whether the machine was rented for the run, or lent to it. Sets its generation. */
bool policy_covers(const Dt__Policy *policy, const struct machine *machine, uint32_t *generation);
bool machine_was_launched(const struct machine *machine); /* for any run */
bool policy_has_borrowed(const Dt__Policy *policy, const struct machine *machine);
char *policy_tag_prefix(struct pool *pool, const Dt__Policy *policy, uint32_t generation);
/* A new machine destroys itself after one such period without a visit, which may take two to
 * notice. */
int64_t policy_unvisited_ms(const Dt__Policy *policy);
