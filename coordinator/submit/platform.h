/* A platform that runs jobs itself. Each is one constant table, and its API stays behind it.
 *
 * Its job is `dtrain-agent run --journal` on each node. The journal (lib/job/journal.h) is ordinary
 * output, so a platform that keeps logs also keeps each rank's lines and each node's state. */
#pragma once

#include "coordinator/base/json.h"
#include "coordinator/code/bundle.h"
#include "coordinator/machine/provider.h"
#include "lib/settings/settings.h"

struct storage_mount {
    const char *source, *destination;
};

struct job_tag {
    const char *space, *name, *value; /* the first is NULL for a free-form one */
};

/* What a train.yaml can ask of OCI, and no flag can. */
struct job_extras {
    struct storage_mount *mounts;
    struct job_tag *tags;
    size_t mount_count, tag_count;
};

struct submission {
    const char *id;    /* dtrain's own for the job: letters, digits, '-' and '_', at most 64 */
    const char *title; /* for the platform's console; the id unless the user has chosen one */
    int64_t nodes;
    struct requirements
        requirements; /* its GPUs, `spot`, disk and image, which is built and published by now */
    struct settings settings; /* of which a platform reads those that it lists */
    struct job_extras extras;
    int64_t time_limit_ms;    /* 0: none */
    struct strings arguments; /* all that follows `dtrain-agent run` */
    struct strings env;       /* NAME=value */
    const char *token;        /* for DTRAIN_TOKEN on each node. A dry run has "***" */
    const char *store;        /* the bucket for checkpoints, or NULL */
    const char *results;      /* the job's own folder in a bucket, or NULL */
    bool is_checked;          /* so the provider has made its remarks about it */
    bool is_dry;              /* print on stdout exactly what would be sent, and change nothing */

    /* Only where there is no image. */
    const Dt__JobSpec *spec;
    const struct bundle *bundle;
    const Dt__StoredData *data; /* where it `stages_data`; otherwise that is in the arguments */
    bool is_fresh;              /* an earlier job's checkpoints are to be set aside */
};

enum platform_state {
    PLATFORM_QUEUED,
    PLATFORM_RUNNING,
    PLATFORM_STOPPING,
    PLATFORM_SUCCEEDED,
    PLATFORM_FAILED,
    PLATFORM_STOPPED
};

struct platform_job {
    const char *id, *cluster; /* as submitted */
    const char *handle;       /* the platform's own name for it */
    enum platform_state state;
    const char *native_state, *reason; /* in the platform's words; the second may be NULL */
    int64_t nodes, submitted_s;        /* the second on the wall clock; 0 if unknown */
    int exit_code;                     /* 0 unless it has failed and the platform says how */
    const char *store, *results;       /* as submitted, or NULL */
    bool is_bare;                      /* it has no agent, and so no journal */
    const void *detail;                /* the provider's own */
};

struct platform_jobs {
    struct platform_job *items;
    size_t count;
};

/* A place in a job's log. Start from {0}, with the sink set. */
struct log_reading {
    bool only_status; /* the latest JOURNAL_STATUS_MARK lines will do, in the order of writing */
    /* Takes whole lines, each ending in a newline. */
    void (*take)(void *context, const char *lines, size_t size);
    void *context;
    uint64_t offset; /* these three are the provider's own */
    struct buf state;
    struct pool pool;
};

/* For a log that is one file: takes its next bytes, and holds back an unfinished line. */
void log_reading_feed(struct log_reading *reading, const char *data, size_t size);
void log_reading_free(struct log_reading *reading);

struct platform {
    const struct platform_ops *ops;
    const char *cluster;
    struct settings
        target;        /* the TARGET_SETTINGS: as given, or else as remembered for the cluster */
    struct pool *pool; /* owns all that a call returns. A caller that polls gives a new one */
    struct pool *kept_pool; /* for `state` and `target` */
    void *state;            /* the provider's own */
};

struct platform_ops {
    const char *name;
    const char *settings; /* those that it honours, beyond what all platforms do: "gpu gpus" */
    bool runs_images;     /* which hold the code, at /code, and have dtrain-agent on their PATH */
    bool stages_data;     /* and runs --setup, once for all nodes */
    int64_t poll_ms;      /* what its quotas allow */
    int64_t log_lag_ms;   /* how long after a job's end its last lines may still arrive */
    const char *console;  /* what to use for a shell, where `head` is NULL or finds none */

    /* Completes `target` from the platform's usual variables and files. Reaches nothing. */
    int (*open)(struct platform *, struct dt_err *);
    /* Makes one job, even if a reply is lost, and does not wait for it to start. */
    int (*submit)(struct platform *, const struct submission *, struct platform_job *out,
                  struct dt_err *);
    /* dtrain's jobs, of every cluster, in any order. A failure is an error, never a shorter list.
     */
    int (*list)(struct platform *, struct platform_jobs *out, struct dt_err *);
    /* Fills `out` afresh for a job that was submitted or listed. */
    int (*poll)(struct platform *, const struct platform_job *, struct platform_job *out,
                struct dt_err *);
    /* Gives the lines that have come since the last call with this reading, each once. */
    int (*read_log)(struct platform *, const struct platform_job *, struct log_reading *,
                    struct dt_err *);
    /* Does not wait. One that has ended, or is ending, is fine. */
    int (*cancel)(struct platform *, const struct platform_job *, struct dt_err *);

    /* The rest may be NULL. */

    const struct results_ops *results; /* where a bucket keeps them: cloud/kept_results.h */
    /* Fails as `submit` would for what was asked, before any image is built. Reaches nothing, and
     * may still change `target`. */
    int (*check)(struct platform *, const struct submission *, struct dt_err *);
    /* For a job that `cancel` has not ended within its grace. */
    int (*kill)(struct platform *, const struct platform_job *, struct dt_err *);
    /* Copies `path`, or with NULL the results, and adds to the counts. DT_EUNSUPPORTED, with a
     * hint, if this job has none to be had. */
    int (*fetch)(struct platform *, const struct platform_job *, const char *path,
                 const char *folder, size_t *files, uint64_t *bytes, struct dt_err *);
    /* Gives up what has kept an ended job's files, now that all of them are in `folder`. */
    int (*release)(struct platform *, const struct platform_job *, const char *folder,
                   struct dt_err *);
    /* Deletes all that is left of an ended job. Gone already is fine. */
    int (*remove)(struct platform *, const struct platform_job *, struct dt_err *);
    /* Returns the folder to start in, and fills in the way to the head. */
    const char *(*head)(struct platform *, struct machine *out, struct dt_err *);
};
