/* Reading what Kubernetes says of a pod, or of any object. */
#include "coordinator/platforms/kubernetes/kubernetes.h"

#include <string.h>

#include "common/text.h"

enum {
    LAST_EXIT_CODE = 255
};

const char *object_text(const cJSON *object, const char *part, const char *key)
{
    return json_text(json_get(object, part), key, "");
}

const char *object_label(const cJSON *object, const char *key)
{
    return object_text(json_get(object, "metadata"), "labels", key);
}

const cJSON *object_condition(const cJSON *object, const char *type, const char *status)
{
    const cJSON *conditions = json_get(json_get(object, "status"), "conditions"), *condition;
    cJSON_ArrayForEach (condition, conditions)
        if (text_equal(json_text(condition, "type", ""), type) &&
            text_equal(json_text(condition, "status", ""), status))
            return condition;
    return NULL;
}

const char *object_warning(struct platform *platform, const char *name)
{
    const char *filter =
        pool_printf(platform->pool, "--field-selector=type=Warning,involvedObject.name=%s", name);
    AUTO(json_free) cJSON *events = kubectl_get(platform, "events", filter, &(struct dt_err){0});
    const cJSON *items = json_get(events, "items"), *event, *latest = NULL;
    cJSON_ArrayForEach (event, items) {
        /* The scheduler's stay after it has found a place, and the pod itself tells of them. */
        bool is_outdated = text_equal(json_text(event, "reason", ""), "FailedScheduling");
        if (!is_outdated && strcmp(json_text(event, "lastTimestamp", ""),
                                   json_text(latest, "lastTimestamp", "")) >= 0)
            latest = event;
    }
    return json_copy_text(platform->pool, latest, "message");
}

/* Of our own container, beside which a cluster may have put others. `when` is "state" or
 * "lastState", and `state` is "waiting", "running" or "terminated". */
static const cJSON *container_state(const cJSON *pod, const char *when, const char *state)
{
    const cJSON *containers = json_get(json_get(pod, "status"), "containerStatuses"), *container;
    cJSON_ArrayForEach (container, containers)
        if (text_equal(json_text(container, "name", ""), object_label(pod, ROLE_LABEL)))
            return json_get(json_get(container, when), state);
    return NULL;
}

bool pod_has_ended(const cJSON *pod)
{
    return text_is_among(object_text(pod, "status", "phase"), WORDS("Succeeded", "Failed"));
}

bool pod_is_running(const cJSON *pod)
{
    return container_state(pod, "state", "running") &&
           !*object_text(pod, "metadata", "deletionTimestamp");
}

bool pod_cannot_start(const cJSON *pod)
{
    return text_is_among(json_text(container_state(pod, "state", "waiting"), "reason", ""),
                         WORDS("ErrImagePull", "ImagePullBackOff", "InvalidImageName",
                               "ErrImageNeverPull", "CreateContainerError", "RunContainerError",
                               "CreateContainerConfigError", "CrashLoopBackOff"));
}

static const char *reason_and_message(struct pool *pool, const cJSON *about)
{
    const char *message = text_trim(pool_string(pool, json_text(about, "message", "")));
    return pool_printf(pool, "%s%s%s", json_text(about, "reason", ""), *message ? ": " : "",
                       message);
}

const char *pod_why_waiting(struct platform *platform, const cJSON *pod)
{
    struct pool *pool = platform->pool;
    const cJSON *unplaced = object_condition(pod, "PodScheduled", "False"),
                *waiting = container_state(pod, "state", "waiting"),
                *crash = container_state(pod, "lastState", "terminated");
    if (*object_text(pod, "metadata", "deletionTimestamp"))
        return "it is being taken away";
    if (unplaced)
        return reason_and_message(pool, unplaced);
    if (crash || pod_cannot_start(pod))
        return reason_and_message(pool, crash ? crash : waiting);
    const char *warning =
        waiting ? object_warning(platform, object_text(pod, "metadata", "name")) : NULL;
    return warning ? warning : "it is starting, for which its node may have to pull the image";
}

int pod_exit_code(const cJSON *pod)
{
    double code = json_number(container_state(pod, "state", "terminated"), "exitCode", 0);
    return code > 0 && code <= LAST_EXIT_CODE && code != LEFT_ON_A_SIGNAL ? (int)code : 0;
}

const char *pod_why_failed(struct pool *pool, const cJSON *pod)
{
    const cJSON *end = container_state(pod, "state", "terminated");
    const char *reason = json_text(end, "reason", "Error");
    if (!text_equal(object_text(pod, "status", "phase"), "Failed") ||
        object_condition(pod, "DisruptionTarget", "True"))
        return NULL;
    if (*object_text(pod, "status", "reason"))
        return reason_and_message(pool, json_get(pod, "status"));
    if (text_equal(reason, "OOMKilled"))
        return "it ran out of memory (OOMKilled); --memory GB asks for more";
    bool has_more_to_say = !text_equal(reason, "Error") || *json_text(end, "message", "");
    return has_more_to_say ? reason_and_message(pool, end) : NULL;
}
