/* Shared by the files of this folder. One lock guards all of an observer. */
#pragma once

#include <stdatomic.h>

#include "common/thread.h"
#include "coordinator/watch/observer.h"
#include "proto/book.h"
#include "proto/history.h"

#define LOOK_MS SECONDS(2)

enum {
    LOG_LINES = 5000
};

/* One machine, and what was last heard of it. */
struct lookout {
    struct observer *observer;
    struct pool listed_pool, heard_pool;
    struct node node;      /* never connected: its machine, route, status and failure */
    int64_t heard_wall_ms; /* 0 if never */
    struct history history;
    bool is_gone; /* its thread then frees it */
};

struct observer {
    struct args *args;
    struct job_provider *platform;
    const char *cluster, *provider;
    atomic_bool is_troubled; /* so the listing is likely to be out of date */

    struct monitor lock;
    struct lookout **lookouts; /* by index */
    size_t count;
    bool is_free_to_list;
    struct dt_err problem; /* with the last listing, or DT_OK */
    struct pool told_pool;
    Dt__JobStatus *told_job; /* by a platform, or by the supervisor of nodes that have gone */
    struct book book;
    char job_id[65];       /* that the curves and the log are of */
    struct history losses; /* of all nodes, also those that have gone */

    cJSON *lines[LOG_LINES]; /* a ring */
    uint64_t line_count, generation;
};

/* lookout.c. With the lock held. */
struct lookout *lookout_new(struct observer *observer, const struct machine *machine);
void lookout_relist(struct lookout *lookout, const struct machine *machine);
void lookout_hear(struct lookout *lookout, const struct node *node);
void lookout_free(struct lookout *lookout);
void *lookout_run(void *lookout); /* a thread, without the lock */

/* log_tail.c */
void *log_tail_run(void *observer);
