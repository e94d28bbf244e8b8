/* Keeping a followed log up with the job's members. It looks when a node is lost or an attempt
 * begins. */
#include "coordinator/logs/sources.h"

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/runs/run.h"
#include "coordinator/ui/say.h"

#define FIRST_PAUSE_MS 500
#define LONGEST_PAUSE_MS SECONDS(10)
#define REPLACING_MS MINUTES(1) /* for a supervisor elsewhere to rent into an empty cluster */

static bool is_read(const struct feed *feed, const struct node *node)
{
    for (size_t i = 0; i < feed->count; i++)
        if (feed->sources[i]->node &&
            text_equal(feed->sources[i]->node->machine.id, node->machine.id))
            return true;
    return false;
}

static void add_newcomers(struct feed *feed, const struct cluster_job *job)
{
    for (size_t i = 0; i < job->nodes.count; i++) {
        const struct node *found = job->nodes.items[i];
        if (!found->status || is_read(feed, found))
            continue;
        struct node *node = POOL_NEW(&feed->pool, struct node, 1);
        struct machine machine = machine_copy(&feed->pool, &found->machine);
        node_init(node, &machine);
        feed_add_node(feed, feed->job, node)->owns_node = true;
    }
}

/* Returns whether any node that the job still has answers. */
static bool let_go(struct feed *feed, const struct cluster *cluster, const struct cluster_job *job)
{
    bool any_answers = false;
    for (size_t i = 0; i < feed->count; i++) {
        struct source *source = feed->sources[i];
        any_answers = any_answers || (source->node && !source->is_lost && !source->done);
        if (!source->node || !source->is_lost || source->is_abandoned)
            continue;
        const char *id = source->node->machine.id;
        source->is_abandoned = (job && job_goes_on_without(job, id)) || !cluster_find(cluster, id);
        if (source->is_abandoned)
            say("node %u (%s) is no longer part of the job", source->index, id);
    }
    return any_answers;
}

/* Returns whether it should look again soon. */
static bool look(struct feed *feed, int64_t troubled_ms)
{
    AUTO(cluster_close) struct cluster cluster = {0};
    struct dt_err err;
    if (cluster_open(&cluster, feed->cluster->name, feed->cluster->asked_for, TO_USE, &err) < 0 ||
        cluster_list(&cluster, ONLY_LOOK, &err) < 0)
        return true;
    nodes_glance(cluster.nodes);
    struct cluster_jobs jobs = jobs_gather(&cluster.pool, cluster.nodes);
    const Dt__JobStatus *followed = feed->job->status;
    const struct cluster_job *job = NULL;
    for (size_t i = 0; i < jobs.count; i++)
        job = text_equal(jobs.items[i].status->id, followed->id) ? &jobs.items[i] : job;
    struct run run;
    bool is_ours = run_load(&cluster.pool, cluster.name, &run, &err) == 0 &&
                   text_equal(run.id, followed->run_id);
    bool may_be_supervised = job_was_launched(followed);
    bool may_go_on = is_ours
                         ? !run.is_finished
                         : may_be_supervised && (cluster.nodes.count || troubled_ms < REPLACING_MS);

    HOLD(&feed->lock);
    if (job && !feed->cancelled)
        add_newcomers(feed, job);
    bool any_answers = let_go(feed, &cluster, job);
    feed->expects_more = !any_answers && may_go_on && troubled_ms < GIVE_UP_MS;
    monitor_notify(&feed->lock);
    return feed->expects_more;
}

static bool is_any_lost(const struct feed *feed)
{
    for (size_t i = 0; i < feed->count; i++)
        if (feed->sources[i]->is_lost && !feed->sources[i]->done)
            return true;
    return false;
}

void *feed_watch_members(void *argument)
{
    struct feed *feed = argument;
    HOLD(&feed->lock);
    uint32_t attempt = feed->attempt;
    int64_t calm_at = clock_ms();
    for (bool again = false; !feed->cancelled;) {
        if (!again && attempt == feed->attempt && !is_any_lost(feed)) {
            monitor_wait(&feed->lock, NEVER);
            calm_at = clock_ms();
            continue;
        }
        attempt = feed->attempt;
        monitor_unlock(&feed->lock);
        again = look(feed, clock_ms() - calm_at);
        monitor_lock(&feed->lock);
        int64_t until =
            clock_after(MIN(MAX((clock_ms() - calm_at) / 4, FIRST_PAUSE_MS), LONGEST_PAUSE_MS));
        while (!feed->cancelled && monitor_wait(&feed->lock, until)) {
        }
    }
    return NULL;
}
