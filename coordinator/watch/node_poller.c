/* Asking one node, again and again. */
#include "coordinator/watch/internal.h"

#include <math.h>
#include <stdlib.h>

#include "common/text.h"

#define PATIENCE_MS SECONDS(15)
#define AFTER_FAILURE_MS SECONDS(5) /* each try may be an SSH login */
#define HEARSAY_MS SECONDS(3)       /* how far one node's curve may trail another's */
#define GAP_MS SECONDS(10)          /* after a longer one, the node's own curves are read */

struct visit {
    struct node_poller *poller;
    struct node node;
    struct pool machine_pool;
    char run_id[65];
    uint32_t events_known;
    int64_t sampled_wall_ms;
};

struct node_poller *poller_new(struct live_view *view, const struct machine *machine)
{
    struct node_poller *poller = xcalloc(1, sizeof *poller);
    poller->view = view;
    poller_relist(poller, machine);
    return poller;
}

void poller_relist(struct node_poller *poller, const struct machine *machine)
{
    struct pool pool = {0};
    poller->node.machine = machine_copy(&pool, machine);
    poller->node.machine.provider = pool_copy(&pool, machine->provider, sizeof *machine->provider);
    pool_free(&poller->listed_pool);
    poller->listed_pool = pool;
}

void poller_free(struct node_poller *poller)
{
    history_free(&poller->history);
    pool_free(&poller->listed_pool);
    pool_free(&poller->heard_pool);
    free(poller);
}

static bool is_news(const struct history *losses, const struct sample *sample)
{
    const struct sample *last = losses->count ? &losses->samples[losses->count - 1] : NULL;
    if (!isfinite(sample->loss))
        return false;
    if (!last || sample->attempt != last->attempt)
        return !last || sample->time_ms > last->time_ms;
    if (sample->step < last->step && sample->time_ms - last->time_ms < HEARSAY_MS)
        return false;
    return isnan(sample->step) || sample->step == last->step || isnan(last->step)
               ? sample->loss != last->loss && sample->time_ms > last->time_ms
               : sample->time_ms > last->time_ms;
}

static void add_loss(struct history *losses, const struct sample *sample)
{
    if (is_news(losses, sample))
        history_add(losses, *sample);
}

/* The node's curve, where it begins before ours or goes on after it. */
static void merge_losses(struct live_view *view, const struct history *theirs)
{
    struct history own = view->losses, merged = {0};
    int64_t begins = own.count ? own.samples[0].time_ms : NEVER;
    for (size_t i = 0; i < theirs->count && theirs->samples[i].time_ms < begins; i++)
        add_loss(&merged, &theirs->samples[i]);
    for (size_t i = 0; i < own.count; i++)
        add_loss(&merged, &own.samples[i]);
    for (size_t i = 0; i < theirs->count; i++)
        add_loss(&merged, &theirs->samples[i]);
    history_free(&own);
    view->losses = merged;
}

static bool is_of_the_watched_job(const struct live_view *view, const Dt__JobStatus *job)
{
    return job && text_equal(job->id, view->job_id);
}

static void take_sample(struct node_poller *poller, const Dt__NodeStatus *status)
{
    const Dt__JobStatus *job = status->job;
    if (!is_of_the_watched_job(poller->view, job))
        return;
    const Dt__Progress *progress = job->progress;
    struct sample sample = {clock_wall_ms(),          job->attempt, NAN, NAN,
                            status->n_gpus ? 0 : NAN, NAN,          NAN, 0};
    for (size_t i = 0; i < status->n_gpus; i++)
        sample.gpu_load += status->gpus[i]->utilization / (double)status->n_gpus;
    if (job->state < DT__JOB_STATE__JOB_SUCCEEDED)
        history_add(&poller->history, sample);
    /* Others have it from the lead, a second later. */
    bool leads = job->n_workers ? job->workers[0]->rank == 0 : false;
    if (leads && progress && progress->attempt == job->attempt)
        add_loss(&poller->view->losses,
                 &(struct sample){sample.time_ms, job->attempt, progress->step, progress->loss, NAN,
                                  progress_figure(progress, "val_loss"), NAN, 0});
}

void poller_hear(struct node_poller *poller, const struct node *node)
{
    struct node *shown = &poller->node;
    struct pool pool = {0};
    shown->status = node->status ? message_copy(&pool, node->status) : NULL;
    shown->route = node->route ? message_copy(&pool, node->route) : NULL;
    shown->failed = false;
    text_copy(shown->connection.version, sizeof shown->connection.version,
              node->connection.version);
    pool_free(&poller->heard_pool);
    poller->heard_pool = pool;
    poller->heard_wall_ms = clock_wall_ms();
    if (shown->status)
        take_sample(poller, shown->status);
}

/* An agent that is too old to keep any refuses the call, and is then left alone. */
static int read_curves(struct visit *visit, struct link *link, const Dt__JobStatus *job,
                       struct dt_err *err)
{
    struct node_poller *poller = visit->poller;
    AUTO(pool_free) struct pool pool = {0};
    monitor_lock(&poller->view->lock);
    bool is_watched = is_of_the_watched_job(poller->view, job);
    monitor_unlock(&poller->view->lock);
    bool has_gap = clock_wall_ms() - visit->sampled_wall_ms > GAP_MS;
    visit->sampled_wall_ms = is_watched ? clock_wall_ms() : 0;
    if (!is_watched || !has_gap)
        return 0;
    const Dt__History *wire = rpc_unary(link, "ReadHistory", &(Dt__Empty)DT__EMPTY__INIT, &pool,
                                        clock_after(PATIENCE_MS), err);
    if (!wire)
        return -1;
    HOLD(&poller->view->lock);
    history_from_wire(&poller->history, wire, AS_AGES);
    merge_losses(poller->view, &poller->history);
    return 0;
}

static int read_ledger(struct visit *visit, struct link *link, const Dt__JobStatus *job,
                       struct dt_err *err)
{
    struct live_view *view = visit->poller->view;
    AUTO(pool_free) struct pool pool = {0};
    Dt__Steering steering = DT__STEERING__INIT;
    steering.run_id = job->run_id;
    steering.events_known = text_equal(visit->run_id, job->run_id) ? visit->events_known : 0;
    const Dt__SteerReply *standing =
        rpc_unary(link, "Steer", &steering, &pool, clock_after(PATIENCE_MS), err);
    if (!standing)
        return -1;
    HOLD(&view->lock);
    bool is_kept = text_equal(view->ledger.pages->run_id, job->run_id);
    ledger_merge(&view->ledger, standing->ledger);
    text_copy(visit->run_id, sizeof visit->run_id, is_kept ? job->run_id : "");
    visit->events_known = standing->event_count;
    return 0;
}

static int ask(struct node *node, struct link *link, void *context, struct dt_err *err)
{
    struct visit *visit = context;
    AUTO(pool_free) struct pool pool = {0};
    Dt__StatusRequest request = DT__STATUS_REQUEST__INIT;
    request.hardware = true;
    Dt__NodeStatus *status =
        rpc_unary(link, "Status", &request, &pool, clock_after(PATIENCE_MS), err);
    if (!status || node_check_status(status, err) < 0)
        return -1;
    const Dt__JobStatus *job = status->job;
    int result =
        job && *job->run_id &&
                (read_curves(visit, link, job, err) < 0 || read_ledger(visit, link, job, err) < 0)
            ? -1
            : 0;
    HOLD(&visit->poller->view->lock);
    node->status = status;
    poller_hear(visit->poller, node);
    node->status = NULL;
    monitor_notify(&visit->poller->view->lock);
    return result;
}

/* Returns false once the machine has gone. A failure starts it afresh, which bounds its memory. */
static bool prepare(struct visit *visit, bool has_failed)
{
    HOLD(&visit->poller->view->lock);
    struct machine *listed = &visit->poller->node.machine;
    if (!has_failed) {
        visit->node.machine.state = listed->state;
        return !visit->poller->is_gone;
    }
    pool_free(&visit->machine_pool);
    struct machine machine = machine_copy(&visit->machine_pool, listed);
    machine.provider = pool_copy(&visit->machine_pool, listed->provider, sizeof *listed->provider);
    node_init(&visit->node, &machine);
    visit->node.hurried = true;
    visit->node.patience_ms = PATIENCE_MS;
    return !visit->poller->is_gone;
}

void *poller_run(void *argument)
{
    struct visit visit = {.poller = argument};
    struct node_poller *poller = argument;
    for (bool has_failed = true; prepare(&visit, has_failed);) {
        struct dt_err err;
        int64_t next_at = clock_after(LOOK_MS);
        if ((has_failed = node_try(&visit.node, ask, &visit, &err) < 0)) {
            node_free(&visit.node);
            next_at = clock_after(visit.node.machine.state == MACHINE_RUNNING ? AFTER_FAILURE_MS
                                                                              : LOOK_MS);
            HOLD(&poller->view->lock);
            poller->node.failed = err.code != DT_EUNSUPPORTED;
            poller->node.err = err;
        }
        clock_sleep(clock_left(next_at));
    }
    node_free(&visit.node);
    pool_free(&visit.machine_pool);
    poller_free(poller);
    return NULL;
}
