#include "coordinator/cluster/await.h"

#include "common/clock.h"
#include "common/units.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/ui/say.h"

#define RETRY_MS SECONDS(1)
#define REMINDER_MS SECONDS(30)

static int reach(struct node *node, void *context, struct dt_err *err)
{
    (void)context;
    if (node->status)
        return 0;
    if (node_survey(node, false, err) < 0)
        return -1;
    if (!node_is_outdated(node) || node_has_active_job(node))
        return 0;
    node->status = NULL;
    return node_enrol(node, err) < 0 ? -1 : node_survey(node, false, err);
}

int cluster_await(struct cluster *cluster, int64_t index, int64_t timeout_ms, struct nodes *ready,
                  struct dt_err *err)
{
    if (cluster_list(cluster, UPGRADE_IF_IDLE, err) < 0 ||
        cluster_select(cluster, index, ready, err) < 0)
        return -1;
    int64_t deadline = clock_after(timeout_ms), remind_at = 0;
    while (nodes_each(*ready, reach, NULL) > 0) {
        bool remind = clock_left(remind_at) == 0, late = clock_left(deadline) == 0;
        for (size_t i = 0; i < ready->count; i++) {
            struct node *node = ready->items[i];
            if (node->failed && !dt_err_is_transient(&node->err))
                return nodes_report(*ready, err);
            if (node->failed && late)
                dt_err_prefix(&node->err, "not there after %s", format_duration(timeout_ms).text);
            else if (node->failed && remind)
                say("waiting for %s: %s", node_name(&cluster->pool, node), node->err.msg);
        }
        if (late)
            return nodes_report(*ready, err);
        if (remind)
            remind_at = clock_after(REMINDER_MS);
        clock_sleep(RETRY_MS);
    }
    return 0;
}
