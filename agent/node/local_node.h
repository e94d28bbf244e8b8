/* What the node offers to whatever runs on it. Lasts as long as the agent. */
#pragma once

#include "agent/gpu/watch.h"
#include "agent/limits/spend_limit.h"
#include "agent/workspace/workspace.h"

#define GPU_SHARE_FILE "gpu-share"

/* The stream port. */
struct stream_listener {
    const char *host; /* NULL for every address */
    int port;
    void (*take)(void *context, int fd); /* serves a connection as if it had come in there */
    void (*expect)(void *context, size_t callers); /* so many may come at once */
    void *context;
};

struct local_node {
    const char *node_id, *state_folder;
    const char *programs_folder; /* the agent's own state folder, which a trial's is not */
    struct workspace workspace;
    struct login_env *login;
    struct gpu_watch *gpus;
    struct stream_listener listener;
    struct spend_limit *spend_limit;
    pthread_mutex_t taking_version; /* held while the cache takes one in, or one is restored */
    pthread_mutex_t watching;       /* held while snapshots are taken or restored; after that one */
};

/* The caller has set the node's id and the state folder. See workspace_init() for `workspace`. */
int local_node_open(struct local_node *node, const char *workspace, enum login_need need,
                    struct dt_err *err);

struct local_node_view {
    struct strings env;
    struct gpu_list gpus; /* those that programs with `env` will see */
    bool gpus_known;      /* false if nvidia-smi did not answer in time */
};

/* `job` may be NULL. See gpu_watch_read() for the age and the deadline. */
struct local_node_view local_node_view(struct local_node *node, struct pool *pool,
                                       const Dt__JobSpec *job, int64_t max_age_ms,
                                       int64_t deadline);
/* The same without the Python environment that the job's setup has made. */
struct local_node_view local_node_view_before_setup(struct local_node *node, struct pool *pool,
                                                    const Dt__JobSpec *job, int64_t max_age_ms,
                                                    int64_t deadline);

/* For a trial, which has a workspace and a state folder of its own, and shares all the rest.
 * Closing accepts one that is all zero. */
int local_node_open_part(struct local_node *part, const struct local_node *whole,
                         const char *workspace, const char *state_folder, struct dt_err *err);
void local_node_close_part(struct local_node *part);
