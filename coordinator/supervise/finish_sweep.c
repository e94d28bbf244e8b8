/* The end of a sweep: bringing home what its nodes still hold, and showing its trials. */
#include "coordinator/supervise/trials.h"

#include "common/text.h"
#include "coordinator/cluster/jobs.h"
#include "coordinator/cluster/wake.h"
#include "coordinator/sweep/book.h"
#include "coordinator/sweep/trials_json.h"
#include "coordinator/ui/say.h"
#include "lib/job/job_state.h"

#define LOOK_MS 100
#define LISTING_MS SECONDS(2)
#define BOOT_MS MINUTES(10)
#define STALL_MS SECONDS(30) /* with no courier at work */

/* With the lock held. */
static bool may_hold_trials(const struct node_session *session)
{
    bool is_unheard = !session->facts.heard_at && session->machine.used && !session->is_given_up;
    return session->facts.is_worth_waiting_for || is_unheard;
}

static struct nodes find_sleepers(struct supervisor *supervisor, struct cluster *cluster)
{
    struct nodes sleeping = {0};
    HOLD(&supervisor->lock);
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        struct node *node = cluster_find(cluster, supervisor->sessions[i]->id);
        if (node && node->machine.state == MACHINE_STOPPED &&
            may_hold_trials(supervisor->sessions[i]))
            nodes_add(&cluster->pool, &sleeping, node);
    }
    return sleeping;
}

static bool is_any_coming_up(struct supervisor *supervisor, int64_t waited_ms)
{
    HOLD(&supervisor->lock);
    facts_gather(supervisor);
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        const struct node_facts *node = supervisor->world.nodes[i];
        int64_t patience_ms = node->state == MACHINE_BOOTING   ? BOOT_MS
                              : node->state == MACHINE_RUNNING ? STALL_MS
                                                               : 0;
        if (may_hold_trials(supervisor->sessions[i]) &&
            !node_is_answering(&supervisor->world, node) && waited_ms < patience_ms)
            return true;
    }
    return false;
}

static void stop_latecomers(struct supervisor *supervisor, struct cluster *cluster)
{
    struct nodes running = {0};
    monitor_lock(&supervisor->lock);
    for (size_t i = 0; i < supervisor->world.node_count; i++) {
        const struct node_session *session = supervisor->sessions[i];
        struct node *node = cluster_find(cluster, session->id);
        if (node && node_is_answering(&supervisor->world, &session->facts) &&
            session_job(session) && !job_state_is_final(session_job(session)->state))
            nodes_add(&cluster->pool, &running, node);
    }
    monitor_unlock(&supervisor->lock);
    jobs_stop(running, -1);
}

/* Nodes may have stopped themselves with their results, or be on their way back. */
static void gather_nodes(struct supervisor *supervisor, struct cluster *cluster)
{
    struct nodes sleeping = find_sleepers(supervisor, cluster);
    struct strings woken = {0};
    struct dt_err err;
    if (cluster_wake(cluster, &sleeping, &woken, &err) < 0 ||
        (woken.count && listing_refresh(supervisor, &err) < 0))
        say_warning("%s", err.msg);
    int64_t began_at = clock_ms(), list_at = clock_after(LISTING_MS);
    bool has_waited = false;
    for (; is_any_coming_up(supervisor, clock_ms() - began_at); has_waited = true) {
        clock_sleep(LOOK_MS);
        if (!clock_left(list_at)) {
            listing_refresh(supervisor, &err);
            list_at = clock_after(LISTING_MS);
        }
    }
    if (has_waited && cluster_list(cluster, RESTART_ONLY, &err) < 0)
        say_warning("%s", err.msg);
    stop_latecomers(supervisor, cluster);
}

void sweep_bring_all_home(struct supervisor *supervisor, struct cluster *cluster)
{
    struct trials *trials = supervisor->trials;
    gather_nodes(supervisor, cluster);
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
