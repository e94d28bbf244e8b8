/* A cluster as it goes, kept up to date from threads of its own, for `top` and `serve`. It only
 * looks, and no node holds up another. It lasts as long as the process; any thread may ask. */
#pragma once

#include "coordinator/base/json.h"
#include "coordinator/submit/platform.h"

struct live_view;

/* Whether to fail if the provider cannot be asked at the start. */
enum listing_need {
    LISTING_NEEDED,
    LISTING_MAY_WAIT
};

/* `program` runs this dtrain again. `platform` is NULL for machines. */
struct live_view *live_view_start(const char *program, const struct settings *settings,
                                  struct platform *platform, enum listing_need need,
                                  struct dt_err *err);
/* Ends what would outlive the process. Safe in a signal handler. */
void live_view_stop(void);
/* For a command that has started one, whose threads use its arguments. `failure` may be NULL. */
_Noreturn void live_view_exit(const struct dt_err *failure);

cJSON *live_view_status(struct live_view *view); /* as `status --json` */
/* The same, but a silent node keeps its last figures and has "stale_s". Adds "events" and
 * "problem", and for a sweep "trial_counts" and "trials", those that run first. */
cJSON *live_view_snapshot(struct live_view *view);
/* {"loss": [[time, step, loss, attempt]], "load": [{"node", "points": [[time, percent]]}]} */
cJSON *live_view_curves(struct live_view *view, size_t most_nodes);
/* {"lines", "next", "generation"}. Lines are numbered afresh in each generation. */
cJSON *live_view_log(struct live_view *view, uint64_t from, size_t most);
