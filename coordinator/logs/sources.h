/* Shared by feed.c and member_watch.c. */
#pragma once

#include "common/thread.h"
#include "coordinator/logs/feed.h"

#define GIVE_UP_MS MINUTES(60) /* on a node that cannot be reached */

struct source {
    struct feed *feed;
    struct node *node;        /* NULL for one that is gone, whose log is in `archive_path` */
    const char *archive_path; /* NULL too if it has left none */
    uint32_t index;
    const struct cluster_job *job;
    pthread_t thread;
    Dt__LogRequest request; /* its offset moves on with each batch */
    int64_t heard_at;
    bool reported_lost, owns_node;
    bool may_be_cut_short; /* its node has gone, and its archive would say if it were whole */

    /* Under the feed's lock. The merging thread alone touches a batch once it is here. */
    struct pool pool;
    const Dt__LogBatch *batch;
    size_t used;
    struct log_record next;
    int64_t awaited_until; /* 0 if nothing earlier than the others' records can be expected */
    bool done, is_lost, is_abandoned;
    bool has_untold_gap; /* after its last batch */
    int64_t completed_at;
};

struct feed {
    struct monitor lock;
    struct pool pool;
    struct source **sources;
    size_t count;
    Dt__LogRequest request;
    bool cancelled;

    const struct cluster *cluster; /* NULL if nobody scouts */
    const struct cluster_job *job;
    uint32_t attempt; /* the highest in any record */
    bool expects_more;
};

/* With the lock held. Starts reading the node's log. */
struct source *feed_add_node(struct feed *feed, const struct cluster_job *job, struct node *node);
/* The thread that adds the job's new nodes, and lets go of those that it no longer has. */
void *feed_watch_members(void *feed);
