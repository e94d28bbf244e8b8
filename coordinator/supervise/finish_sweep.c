/* The end of a sweep: bringing home what its nodes still hold, and showing its trials. */
#include "coordinator/supervise/trials.h"

#include "common/text.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/cluster/wake.h"
#include "coordinator/sweep/book.h"
#include "coordinator/sweep/trials_json.h"
#include "coordinator/ui/say.h"

#define LOOK_MS 100
#define STALL_MS SECONDS(30) /* with no courier at work */

static bool is_hoarding(struct supervisor *supervisor, const struct node *node)
{
    HOLD(&supervisor->lock);
    for (size_t i = 0; i < supervisor->world.node_count; i++)
        if (text_equal(supervisor->sessions[i]->id, node->machine.id))
            return supervisor->sessions[i]->facts.is_worth_waiting_for;
    return false;
}

/* Nodes may have stopped themselves with their results, as when the budget was spent. */
static void wake_hoarders(struct supervisor *supervisor, struct cluster *cluster)
{
    struct nodes sleeping = {0};
    struct strings woken = {0};
    struct dt_err err;
    for (size_t i = 0; i < cluster->nodes.count; i++) {
        struct node *node = cluster->nodes.items[i];
        if (node->machine.state == MACHINE_STOPPED && is_hoarding(supervisor, node))
            nodes_add(&cluster->pool, &sleeping, node);
    }
    if (!sleeping.count)
        return;
    if (cluster_wake(cluster, &sleeping, &woken, &err) < 0)
        say_warning("%s", err.msg);
    if (!woken.count)
        return;
    jobs_stop(sleeping, -1);
    listing_refresh(supervisor, &err);
    HOLD(&supervisor->lock);
    for (int64_t deadline = clock_after(STALL_MS); clock_left(deadline);) {
        bool is_silent = false;
        facts_gather(supervisor);
        for (size_t i = 0; i < supervisor->world.node_count; i++)
            is_silent |= strings_contain(&woken, supervisor->sessions[i]->id) &&
                         !node_is_answering(&supervisor->world, supervisor->world.nodes[i]);
        if (!is_silent)
            break;
        monitor_wait(&supervisor->lock, clock_after(LOOK_MS));
    }
}

void sweep_bring_all_home(struct supervisor *supervisor, struct cluster *cluster)
{
    struct trials *trials = supervisor->trials;
    wake_hoarders(supervisor, cluster);
    HOLD(&supervisor->lock);
    for (trials->moved_at = clock_ms();; monitor_wait(&supervisor->lock, clock_after(LOOK_MS))) {
        bool is_awaited = false;
        facts_gather(supervisor);
        for (size_t i = 0; i < supervisor->world.node_count; i++)
            is_awaited |= trials_await_node(supervisor->sessions[i]);
        if (!is_awaited || (!trials->couriers_at_work && clock_ms() - trials->moved_at > STALL_MS))
            return;
    }
}

const Dt__JobStatus *sweep_judge(const struct supervisor *supervisor, const Dt__JobStatus *of_node,
                                 struct pool *pool)
{
    const Dt__JobSpec *spec = supervisor->task.spec;
    const Dt__StoredSweep *book = book_load(pool, spec->sweep->key, &(struct dt_err){0});
    struct trial_counts counts = {.unfinished = 1};
    if (of_node && of_node->state == DT__JOB_STATE__JOB_FAILED && !supervisor->trials->has_begun)
        return of_node; /* its setup has failed */
    AUTO(json_free)
    cJSON *ranked = book ? trials_to_json(spec->sweep->key, book, false, &counts) : NULL;
    Dt__JobStatus *status = NEW_MESSAGE(pool, job_status);
    uint32_t best;
    /* The list of runs shows the figures of its best trial. */
    if (book && *book->score && trial_name_parse(json_text(ranked->child, "id", ""), &best))
        status->progress = book_load_trial(pool, spec->sweep->key, best)->progress;
    status->id = spec->id;
    status->run_id = spec->policy->run_id;
    status->exit_code = counts.failed || counts.unfinished;
    status->state = counts.unfinished ? DT__JOB_STATE__JOB_STOPPED
                    : counts.failed   ? DT__JOB_STATE__JOB_FAILED
                                      : DT__JOB_STATE__JOB_SUCCEEDED;
    if (status->state == DT__JOB_STATE__JOB_FAILED) {
        status->cause = NEW_MESSAGE(pool, failure);
        status->cause->summary =
            pool_printf(pool, "%zu of %zu trials failed", counts.failed, counts.all);
    }
    return status;
}
