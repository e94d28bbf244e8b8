/* The kubernetes provider. All goes through the user's kubectl. A job named NAME is:
 *
 *     job/NAME                  Indexed, with a pod for each node. It owns the rest
 *     secret/NAME               the users' secrets, the keys, keeper.py and pod.py
 *     service/NAME              headless, which gives the pods their names
 *     statefulset/NAME-keeper   one small pod, which has the code, the log, the saves and results
 *     pvc/NAME                  the keeper's disk, unless there is a --volume
 *
 * A pod's disk and log end with the pod, and most volumes serve one machine only. So the nodes keep
 * all at the keeper, over HTTP, and the laptop reaches that by `kubectl exec`. */
#pragma once

#include "common/spawn.h"
#include "coordinator/platforms/cloud/kept_results.h"
#include "storage/json.h"

enum {
    KUBERNETES_FORMAT = 1, /* of the labels and annotations */
    KEEPER_PORT = 7072,
    LEFT_ON_A_SIGNAL = 75 /* pod.py's exit code */
};

#define JOB_LABEL "dtrain/job" /* NAME, on all of its objects */
#define ROLE_LABEL "dtrain/role"
#define QUEUE_LABEL "kueue.x-k8s.io/queue-name"
#define FORMAT_NOTE "dtrain/format"
#define ID_NOTE "dtrain/id"
#define CLUSTER_NOTE "dtrain/cluster"
#define STORE_NOTE "dtrain/store"
#define VOLUME_NOTE "dtrain/volume"
#define SENT_NOTE "dtrain/code-sent"
#define STOPPED_NOTE "dtrain/stopped"
#define FETCHED_NOTE "dtrain/fetched-to"

#define KEEPER_SUFFIX "-keeper"
#define KEEPER_CONTAINER "keeper"
#define GPU_RESOURCE "nvidia.com/gpu"
#define SECRET_MOUNT "/var/dtrain/secret"
#define OWN_MOUNT "/var/dtrain/own" /* as in pod.py */
#define KEPT_FOLDER "dtrain-v1"     /* on the keeper's disk, with CLUSTER/ID/ below */

/* kubectl.c */
int kubernetes_open(struct platform *platform, struct dt_err *err);
/* Takes the context and namespace that were not given from kubectl again. */
int kubernetes_follow_kubectl(struct platform *platform, struct dt_err *err);

struct kubectl_call {
    const char *const *words; /* which end with NULL */
    const void *input;
    size_t input_size;
    struct drain drain; /* or {0} */
};

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Each appends what kubectl prints to `out`, which may be NULL. The second is for a call that is
 * safe to repeat, and has no `drain`. */
int kubectl_once(struct platform *platform, const struct kubectl_call *call, struct buf *out,
                 struct dt_err *err);
int kubectl(struct platform *platform, const struct kubectl_call *call, struct buf *out,
            struct dt_err *err);
/* After so many failures in a row: pauses and returns true if another try may help. */
bool kubectl_may_retry(int failures, struct dt_err *err);
/* `filter` is one more word, or NULL. */
cJSON *kubectl_get(struct platform *platform, const char *what, const char *filter,
                   struct dt_err *err);
/* A merge patch, which it takes over. */
int kubectl_patch_job(struct platform *platform, const char *name, json_t *patch,
                      struct dt_err *err);

/* objects.c */
struct job_plan {
    const struct submission *job;
    const char *cluster, *name, *image;
    int64_t gpus;
    const char *key, *digest;            /* the keeper's; and the package's SHA-256 */
    const char *owner;                   /* the Job's uid, once it has one */
    json_t *pod;                         /* a node's, with the user's patch */
    struct strings arguments, variables; /* the agent's */
};

/* A valid name for any id, and another for each. */
char *kubernetes_name(struct pool *pool, const char *id);
int objects_check(const struct settings *settings, struct dt_err *err);
json_t *objects_pod(struct pool *pool, const struct job_plan *plan);
/* After any patch, whose tolerations would replace this one. */
void objects_tolerate_gpus(json_t *pod);
char *objects_lasting_mounts(struct pool *pool, const json_t *pod); /* as A:B:... */
json_t *objects_job(struct pool *pool, const struct job_plan *plan);
/* An array of all that the Job owns, in the order of making. */
json_t *objects_owned(struct pool *pool, const struct job_plan *plan);

/* package.c. What pod.py unpacks: the agents, their arguments and variables, and the code. */
int package_make(const struct job_plan *plan, struct buf *out, struct dt_err *err);

/* submit.c */
int kubernetes_check(struct platform *platform, const struct submission *submission,
                     struct dt_err *err);
int kubernetes_submit(struct platform *platform, const struct submission *submission,
                      struct platform_job *out, struct dt_err *err);

/* jobs.c. A job has `results` while its keeper has them. */
struct job_detail {
    const char *fetched_to, *volume; /* or NULL */
};

int kubernetes_list(struct platform *platform, struct platform_jobs *out, struct dt_err *err);
int kubernetes_poll(struct platform *platform, const struct platform_job *job,
                    struct platform_job *out, struct dt_err *err);
/* Warns of ended jobs that still have a keeper, which may hold the only copy of their results. */
void kubernetes_name_unfetched(struct platform *platform, const char *cluster);

/* pods.c */
const char *object_text(const cJSON *object, const char *part, const char *key); /* or "" */
const char *object_label(const cJSON *object, const char *key);                  /* or "" */
const cJSON *object_condition(const cJSON *object, const char *type, const char *status);
/* The latest warning about the object of this name, or NULL. */
const char *object_warning(struct platform *platform, const char *name);
bool pod_has_ended(const cJSON *pod);
bool pod_is_running(const cJSON *pod);
bool pod_cannot_start(const cJSON *pod);
const char *pod_why_waiting(struct platform *platform, const cJSON *pod);
/* NULL unless it has failed for a reason that its log may not show. */
const char *pod_why_failed(struct pool *pool, const cJSON *pod);
int pod_exit_code(const cJSON *pod); /* 0 unless it has failed of itself */

/* keeper.c. A keeper is named by its address, as `results` has it. */
char *keeper_address(struct pool *pool, const char *name);
int keeper_send(struct platform *platform, const struct job_plan *plan, const struct buf *package,
                struct dt_err *err);
/* Runs one of keeper.py's commands, once. */
int keeper_run(struct platform *platform, const char *address, struct kubectl_call call,
               struct buf *out, struct dt_err *err);
extern const struct results_ops keeper_results;

/* journal.c */
int kubernetes_read_log(struct platform *platform, const struct platform_job *job,
                        struct log_reading *reading, struct dt_err *err);
/* The laptop's copy is read from then on. */
int journal_keep_copy(struct platform *platform, const struct platform_job *job,
                      struct dt_err *err);
int journal_drop_copy(struct platform *platform, const struct platform_job *job,
                      struct dt_err *err);
