/* A cluster as it goes, kept up to date from threads of its own, for `top` and `serve`. It only
 * looks, and no node holds up another. It lasts as long as the process; any thread may ask. */
#pragma once

#include "coordinator/cli/command.h"
#include "coordinator/json.h"

struct observer;

/* `platform` is NULL for machines. Fails if the provider cannot be asked at all. */
struct observer *observer_start(struct args *args, struct job_provider *platform,
                                struct dt_err *err);
/* Ends what would outlive the process. Safe in a signal handler. */
void observer_stop(void);
/* For a command that has started one, whose threads use its arguments. `failure` may be NULL. */
_Noreturn void observer_exit(const struct dt_err *failure);

cJSON *observer_status(struct observer *observer); /* as `status --json` */
/* The same, but a silent node keeps its last figures and has "stale_s". Adds "events" and
 * "problem". */
cJSON *observer_view(struct observer *observer);
/* {"loss": [[time, step, loss, attempt]], "load": [{"node", "points": [[time, percent]]}]} */
cJSON *observer_curves(struct observer *observer, size_t most_nodes);
/* {"lines", "next", "generation"}. Lines are numbered afresh in each generation. */
cJSON *observer_log(struct observer *observer, uint64_t from, size_t most);
