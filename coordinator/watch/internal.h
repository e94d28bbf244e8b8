/* Shared by the files of this folder. One lock guards all of a live view. */
#pragma once

#include <stdatomic.h>

#include "common/clock.h"
#include "common/thread.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/watch/live_view.h"
#include "lib/billing/ledger.h"
#include "lib/job/history.h"

#define LOOK_MS SECONDS(2)

enum {
    LOG_LINES = 5000
};

/* One machine, and what was last heard of it. */
struct node_poller {
    struct live_view *view;
    struct pool listed_pool, heard_pool;
    struct node node;      /* never connected: its machine, route, status and failure */
    int64_t heard_wall_ms; /* 0 if never */
    struct history history;
    bool is_gone; /* its thread then frees it */
};

struct live_view {
    const char *program;
    const struct settings *settings;
    struct platform *platform;
    const char *cluster;
    char provider[64];       /* empty until the first listing */
    atomic_bool is_troubled; /* so the listing is likely to be out of date */

    struct monitor lock;
    struct node_poller **pollers; /* by index */
    size_t count;
    bool is_free_to_list;
    struct dt_err problem; /* with the last listing, or DT_OK */
    struct pool told_pool;
    Dt__JobStatus *told_job; /* by a platform, or by the supervisor of nodes that have gone */
    struct ledger ledger;
    char job_id[65];       /* that the curves and the log are of */
    struct history losses; /* of all nodes, also those that have gone */
    cJSON *trials;         /* as the laptop's book has them, or NULL */

    cJSON *lines[LOG_LINES]; /* a ring */
    uint64_t line_count, generation;
};

/* node_poller.c. With the lock held. */
struct node_poller *poller_new(struct live_view *view, const struct machine *machine);
void poller_relist(struct node_poller *poller, const struct machine *machine);
void poller_hear(struct node_poller *poller, const struct node *node);
void poller_free(struct node_poller *poller);
void *poller_run(void *poller); /* a thread, without the lock */

/* log_tail.c */
void *log_tail_run(void *view);

/* trials.c. With the lock held. */
void trials_add_to_snapshot(const struct live_view *view, cJSON *json);
