/* `dtrain doctor --live`: trying on two real machines what no double of a provider can vouch for.
 */
#pragma once

#include "common/err.h"
#include "coordinator/base/checkup.h"
#include "lib/settings/settings.h"

/* Rents, under `asked->budget`, in a cluster of its own, and destroys again. It runs `program`,
 * which is dtrain, for each step. Adds what it finds to the checkup, and writes a report.
 * Fails only if it has not tried to rent. */
int live_check(const char *program, const struct settings *asked, const char *providers,
               struct checkup *checkup, struct dt_err *err);
