/* From Jobs and their pods to dtrain's states. */
#include "coordinator/platforms/kubernetes/kubernetes.h"

#include <string.h>

#include "common/text.h"
#include "coordinator/submit/submit.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"
#include "storage/store.h"

#define UNFETCHED "its files wait in the cluster for `dtrain fetch`"

/* What a job's pods are doing, its keeper's apart. */
struct census {
    int64_t alive, at_work; /* the second counts those that have succeeded too */
    const cJSON *waiting, *failed;
};

/* NULL if it has none. */
static const char *note(struct pool *pool, const cJSON *job, const char *key)
{
    return json_copy_text(pool, json_get(json_get(job, "metadata"), "annotations"), key);
}

static bool is_kind(const cJSON *object, const char *kind)
{
    return text_equal(json_text(object, "kind", ""), kind);
}

static struct census take_census(struct pool *pool, const cJSON *objects, const char *name)
{
    struct census census = {0};
    const cJSON *pod;
    cJSON_ArrayForEach (pod, objects) {
        if (!is_kind(pod, "Pod") || !text_equal(object_label(pod, JOB_LABEL), name) ||
            !text_equal(object_label(pod, ROLE_LABEL), "node"))
            continue;
        bool is_at_work =
            pod_is_running(pod) || text_equal(object_text(pod, "status", "phase"), "Succeeded");
        census.alive += !pod_has_ended(pod);
        census.at_work += is_at_work;
        if (!pod_has_ended(pod) && !is_at_work && (!census.waiting || pod_cannot_start(pod)))
            census.waiting = pod;
        if (pod_why_failed(pool, pod) || (!census.failed && pod_exit_code(pod)))
            census.failed = pod;
    }
    return census;
}

static const char *of_pod(struct pool *pool, const cJSON *pod, const char *text)
{
    const char *index = note(pool, pod, "batch.kubernetes.io/job-completion-index");
    return pool_printf(pool, "pod %s: %s", index ? index : "?", text);
}

static void set_state(struct platform_job *job, enum platform_state state, const char *native,
                      const char *reason)
{
    job->state = state;
    job->native_state = native;
    job->reason = reason;
}

/* It is over only when its last pod is, as that may still be sending its results. */
static bool read_end(struct pool *pool, const cJSON *json, const struct census *census,
                     struct platform_job *job)
{
    const cJSON *failure = object_condition(json, "Failed", "True");
    failure = failure ? failure : object_condition(json, "FailureTarget", "True");
    bool was_stopped = note(pool, json, STOPPED_NOTE),
         can_start = !failure && !cJSON_IsTrue(json_get(json_get(json, "spec"), "suspend"));
    const char *why = pod_why_failed(pool, census->failed);
    if (!why && pod_exit_code(census->failed))
        why = pool_printf(pool, "it has exited with code %d", pod_exit_code(census->failed));
    if (object_condition(json, "Complete", "True"))
        set_state(job, PLATFORM_SUCCEEDED, "Complete", NULL);
    else if (!failure && !was_stopped)
        return false;
    else if (census->alive || can_start)
        set_state(job, PLATFORM_STOPPING, "Terminating", NULL);
    else if (was_stopped)
        set_state(job, PLATFORM_STOPPED, "Stopped", NULL);
    else if (text_equal(json_text(failure, "reason", ""), "DeadlineExceeded"))
        set_state(job, PLATFORM_STOPPED, "Stopped", "it has reached its time limit");
    else
        set_state(job, PLATFORM_FAILED, "Failed",
                  why ? of_pod(pool, census->failed, why)
                      : json_copy_text(pool, failure, "message"));
    job->exit_code = job->state == PLATFORM_FAILED ? pod_exit_code(census->failed) : 0;
    if (platform_job_is_over(job) && job->results)
        job->reason = job->reason ? pool_printf(pool, "%s; " UNFETCHED, job->reason) : UNFETCHED;
    return true;
}

static void read_progress(struct platform *platform, const cJSON *json, const struct census *census,
                          struct platform_job *job)
{
    struct pool *pool = platform->pool;
    const char *queue = object_label(json, QUEUE_LABEL);
    if (!job->results)
        set_state(job, PLATFORM_QUEUED, "Pending",
                  "its code has not arrived; if its launch has ended, `dtrain destroy` removes it");
    else if (cJSON_IsTrue(json_get(json_get(json, "spec"), "suspend")))
        set_state(job, PLATFORM_QUEUED, "Suspended",
                  *queue ? pool_printf(pool, "it waits for Kueue to admit it from queue %s", queue)
                         : NULL);
    else if (census->at_work >= job->nodes)
        set_state(job, PLATFORM_RUNNING, "Running", NULL);
    else if (census->waiting)
        set_state(job, PLATFORM_QUEUED, "Pending",
                  of_pod(pool, census->waiting, pod_why_waiting(platform, census->waiting)));
    else /* a quota or a policy may keep its pods from being made */
        set_state(job, PLATFORM_QUEUED, "Pending", object_warning(platform, job->handle));
}

/* Whoever may edit the Job chooses these, and they name files and objects. */
static bool read_job(struct platform *platform, const cJSON *json, const cJSON *objects,
                     struct platform_job *job)
{
    struct pool *pool = platform->pool;
    struct job_detail *detail = POOL_NEW(pool, struct job_detail, 1);
    *detail = (struct job_detail){note(pool, json, FETCHED_NOTE), note(pool, json, VOLUME_NOTE)};
    double nodes = json_number(json_get(json, "spec"), "completions", 1);
    *job = (struct platform_job){
        note(pool, json, ID_NOTE),
        note(pool, json, CLUSTER_NOTE),
        pool_string(pool, object_text(json, "metadata", "name")),
        .nodes = (int64_t)MIN(MAX(nodes, 1), JOB_NODE_LIMIT),
        .submitted_s = time_from_iso(object_text(json, "metadata", "creationTimestamp")),
        .store = note(pool, json, STORE_NOTE),
        .detail = detail,
    };
    if (!job->id || !job->cluster || !text_is_name(job->id, 64) ||
        !text_equal(job->handle, kubernetes_name(pool, job->id)))
        return false;
    if (note(pool, json, SENT_NOTE) && !detail->fetched_to)
        job->results = keeper_address(pool, job->handle);
    struct census census = take_census(pool, objects, job->handle);
    if (!read_end(pool, json, &census, job))
        read_progress(platform, json, &census, job);
    return true;
}

/* Jobs come first, so their pods are as new as they are. */
static int list_chosen(struct platform *platform, const char *selector, struct platform_jobs *out,
                       struct dt_err *err)
{
    AUTO(json_free) cJSON *reply = kubectl_get(platform, "jobs.batch,pods", selector, err);
    const cJSON *objects = json_get(reply, "items"), *json;
    if (!reply)
        return -1;
    if (!cJSON_IsArray(objects))
        return dt_fail(err, DT_EPROTO, NULL, "kubectl's answer is no list");
    cJSON_ArrayForEach (json, objects) {
        const cJSON *notes = json_get(json_get(json, "metadata"), "annotations");
        bool is_newer = json_number(notes, FORMAT_NOTE, 0) > KUBERNETES_FORMAT;
        struct platform_job job;
        if (is_newer && text_equal(json_text(notes, CLUSTER_NOTE, ""), platform->cluster))
            return dt_fail(err, DT_EUNSUPPORTED, "upgrade dtrain",
                           "job %.100s was made by a newer dtrain",
                           object_text(json, "metadata", "name"));
        if (is_kind(json, "Job") && !is_newer && read_job(platform, json, objects, &job))
            POOL_APPEND(platform->pool, out->items, out->count, job);
    }
    return 0;
}

int kubernetes_list(struct platform *platform, struct platform_jobs *out, struct dt_err *err)
{
    return list_chosen(platform, "--selector=" JOB_LABEL, out, err);
}

int kubernetes_poll(struct platform *platform, const struct platform_job *job,
                    struct platform_job *out, struct dt_err *err)
{
    struct platform_jobs found = {0};
    const char *selector = pool_printf(platform->pool, "--selector=" JOB_LABEL "=%s", job->handle);
    if (list_chosen(platform, selector, &found, err) < 0)
        return -1;
    for (size_t i = 0; i < found.count; i++) {
        *out = found.items[i];
        if (text_equal(out->id, job->id))
            return 0;
    }
    return dt_fail(err, DT_ENOTFOUND, "`dtrain jobs`", "its Job, %s, has been deleted",
                   job->handle);
}

void kubernetes_name_unfetched(struct platform *platform, const char *cluster)
{
    struct platform_jobs jobs = {0};
    kubernetes_list(platform, &jobs, &(struct dt_err){0});
    for (size_t i = 0; i < jobs.count; i++) {
        const struct platform_job *job = &jobs.items[i];
        const struct job_detail *detail = job->detail;
        if (platform_job_is_over(job) && !detail->fetched_to && text_equal(job->cluster, cluster))
            say_warning("job %s still has a pod and a disk; `dtrain destroy --job %s` fetches its "
                        "files and ends that",
                        job->id, job->id);
    }
}
