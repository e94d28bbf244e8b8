#include "coordinator/pcluster/stack.h"

#include <string.h>

#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/ui/say.h"

#define GONE "DELETE_COMPLETE"
#define FIRST_PAUSE_MS 100
#define LONGEST_PAUSE_MS SECONDS(20)
#define OUTAGE_LIMIT_MS MINUTES(5)
/* A whole page, with each resource's properties, can be more than spawn_capture() keeps. */
#define EVENTS_QUERY                                                                               \
    "{next: nextToken, events: events[].{resource: logicalResourceId, status: resourceStatus, "    \
    "reason: resourceStatusReason}}"

enum {
    PAGE_LIMIT = 20,
    REASON_LIMIT = 5
};

bool stack_is_gone(const struct stack *stack)
{
    return text_equal(stack->status, GONE);
}

bool stack_is_changing(const struct stack *stack)
{
    return text_ends_with(stack->status, "_IN_PROGRESS");
}

/* An update that has failed is rolled back. */
bool stack_is_usable(const struct stack *stack)
{
    return text_equal(stack->status, "CREATE_COMPLETE") || text_after(stack->status, "UPDATE_");
}

int stack_describe(const struct pcluster *pcluster, struct stack *stack, struct dt_err *err)
{
    struct pool *pool = pcluster->pool;
    AUTO(json_free) cJSON *reply = pcluster_call(pcluster, "describe-cluster", NULL, err);
    *stack = (struct stack){.status = GONE};
    if (!reply)
        return err->code == DT_ENOTFOUND ? 0 : -1;
    const cJSON *head = json_get(reply, "headNode");
    const char *public_address = json_copy_text(pool, head, "publicIpAddress");
    *stack = (struct stack){
        .status = json_copy_text(pool, reply, "clusterStatus"),
        .fleet = json_copy_text(pool, reply, "computeFleetStatus"),
        .failure = json_copy_text(pool, cJSON_GetArrayItem(json_get(reply, "failures"), 0),
                                  "failureReason"),
        .head_type = json_copy_text(pool, head, "instanceType"),
        .head_state = json_copy_text(pool, head, "state"),
        .head_address =
            public_address ? public_address : json_copy_text(pool, head, "privateIpAddress"),
    };
    return stack->status
               ? 0
               : dt_fail(err, DT_EPROTO, NULL, "`pcluster describe-cluster` has no status");
}

/* Newest first. */
static cJSON *read_events(const struct pcluster *pcluster, const char *token)
{
    const char *page = token ? pool_printf(pcluster->pool, "--next-token=%s", token) : NULL;
    return pcluster_call(pcluster, "get-cluster-stack-events",
                         (const char *[]){"--query", EVENTS_QUERY, page, NULL},
                         &(struct dt_err){0});
}

const char *stack_pending(const struct pcluster *pcluster)
{
    struct pool *pool = pcluster->pool;
    AUTO(json_free) cJSON *page = read_events(pcluster, NULL);
    struct strings seen = {0}, pending = {0};
    strings_add(pool, &seen, pcluster->name); /* the stack itself */
    const cJSON *event;
    cJSON_ArrayForEach (event, json_get(page, "events")) {
        const char *resource = json_copy_text(pool, event, "resource");
        if (!resource || strings_contain(&seen, resource))
            continue;
        strings_add(pool, &seen, resource);
        const char *status = json_text(event, "status", "");
        if (text_after(resource, "HeadNodeWaitCondition") && text_after(status, "CREATE_"))
            resource = "the head node to set itself up";
        if (text_ends_with(status, "_IN_PROGRESS"))
            strings_add(pool, &pending, resource);
    }
    if (pending.count <= 2)
        return pending.count ? strings_join(pool, &pending, " and ") : NULL;
    return pool_printf(pool, "%s and %zu more", pending.items[0], pending.count - 1);
}

struct strings stack_reasons(const struct pcluster *pcluster, const char *status)
{
    struct pool *pool = pcluster->pool;
    struct strings newest_first = {0}, reasons = {0};
    const char *token = NULL;
    for (int pages = 0; pages < PAGE_LIMIT && (token || !pages); pages++) {
        AUTO(json_free) cJSON *page = read_events(pcluster, token);
        const cJSON *event;
        cJSON_ArrayForEach (event, json_get(page, "events")) {
            const char *resource = json_text(event, "resource", ""),
                       *reason = json_text(event, "reason", "");
            if (text_equal(json_text(event, "status", ""), status) && *reason &&
                !text_equal(resource, pcluster->name) && !strstr(reason, "creation cancelled"))
                strings_add(pool, &newest_first, pool_printf(pool, "%s: %s", resource, reason));
        }
        token = json_copy_text(pool, page, "next");
    }
    for (size_t i = newest_first.count; i-- && reasons.count < REASON_LIMIT;)
        strings_add(pool, &reasons, newest_first.items[i]);
    return reasons;
}

int stack_await(const struct pcluster *pcluster, int64_t deadline, struct stack *stack,
                struct dt_err *err)
{
    const char *said = "";
    int64_t began_at = clock_ms(), answered_at = began_at;
    for (int64_t pause_ms = FIRST_PAUSE_MS;; pause_ms = MIN(2 * pause_ms, LONGEST_PAUSE_MS)) {
        if (stack_describe(pcluster, stack, err) == 0) {
            if (!stack_is_changing(stack))
                return 0;
            answered_at = clock_ms();
            const char *pending = stack_pending(pcluster);
            if (pending && !text_equal(pending, said))
                say("waiting for %s (%s so far)", said = pending,
                    format_duration((answered_at - began_at) / 1000 * 1000).text);
        } else if (err->code == DT_EDENIED || clock_ms() - answered_at > OUTAGE_LIMIT_MS) {
            return dt_wrap(err, "AWS goes on with %s, but dtrain cannot watch", pcluster->name);
        } else {
            say_warning("%s; trying again", err->msg);
        }
        if (!clock_left(deadline))
            return dt_fail(err, DT_ETIMEOUT, "the same command again, or `dtrain pcluster status`",
                           "gave up waiting for %s, which AWS goes on with", pcluster->name);
        clock_sleep(MIN(pause_ms, deadline - clock_ms()));
    }
}
