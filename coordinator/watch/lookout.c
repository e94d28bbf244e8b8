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
    struct lookout *lookout;
    struct node node;
    struct pool machine_pool;
    char run_id[65];
    uint32_t events_known;
    int64_t sampled_wall_ms;
};

struct lookout *lookout_new(struct observer *observer, const struct machine *machine)
{
    struct lookout *lookout = xcalloc(1, sizeof *lookout);
    lookout->observer = observer;
    lookout_relist(lookout, machine);
    return lookout;
}

void lookout_relist(struct lookout *lookout, const struct machine *machine)
{
    struct pool pool = {0};
    lookout->node.machine = machine_copy(&pool, machine);
    lookout->node.machine.provider = pool_copy(&pool, machine->provider, sizeof *machine->provider);
    pool_free(&lookout->listed_pool);
    lookout->listed_pool = pool;
}

void lookout_free(struct lookout *lookout)
{
    history_free(&lookout->history);
    pool_free(&lookout->listed_pool);
    pool_free(&lookout->heard_pool);
    free(lookout);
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
static void merge_losses(struct observer *observer, const struct history *theirs)
{
    struct history own = observer->losses, merged = {0};
    int64_t begins = own.count ? own.samples[0].time_ms : NEVER;
    for (size_t i = 0; i < theirs->count && theirs->samples[i].time_ms < begins; i++)
        add_loss(&merged, &theirs->samples[i]);
    for (size_t i = 0; i < own.count; i++)
        add_loss(&merged, &own.samples[i]);
    for (size_t i = 0; i < theirs->count; i++)
        add_loss(&merged, &theirs->samples[i]);
    history_free(&own);
    observer->losses = merged;
}

static bool is_of_the_watched_job(const struct observer *observer, const Dt__JobStatus *job)
{
    return job && text_equal(job->id, observer->job_id);
}

static void take_sample(struct lookout *lookout, const Dt__NodeStatus *status)
{
    const Dt__JobStatus *job = status->job;
    if (!is_of_the_watched_job(lookout->observer, job))
        return;
    const Dt__Progress *progress = job->progress;
    struct sample sample = {clock_wall_ms(), job->attempt, NAN, NAN, status->n_gpus ? 0 : NAN};
    for (size_t i = 0; i < status->n_gpus; i++)
        sample.gpu_load += status->gpus[i]->utilization / (double)status->n_gpus;
    if (job->state < DT__JOB_STATE__JOB_SUCCEEDED)
        history_add(&lookout->history, sample);
    /* Others have it from the lead, a second later. */
    bool leads = job->n_workers ? job->workers[0]->rank == 0 : false;
    if (leads && progress && progress->attempt == job->attempt)
        add_loss(&lookout->observer->losses, &(struct sample){sample.time_ms, job->attempt,
                                                              progress->step, progress->loss, NAN});
}

void lookout_hear(struct lookout *lookout, const struct node *node)
{
    struct node *shown = &lookout->node;
    struct pool pool = {0};
    shown->status = node->status ? message_copy(&pool, node->status) : NULL;
    shown->route = node->route ? message_copy(&pool, node->route) : NULL;
    shown->failed = false;
    text_copy(shown->connection.version, sizeof shown->connection.version,
              node->connection.version);
    pool_free(&lookout->heard_pool);
    lookout->heard_pool = pool;
    lookout->heard_wall_ms = clock_wall_ms();
    if (shown->status)
        take_sample(lookout, shown->status);
}

/* An agent that is too old to keep any refuses the call, and is then left alone. */
static int read_curves(struct visit *visit, struct link *link, const Dt__JobStatus *job,
                       struct dt_err *err)
{
    struct lookout *lookout = visit->lookout;
    AUTO(pool_free) struct pool pool = {0};
    monitor_lock(&lookout->observer->lock);
    bool is_watched = is_of_the_watched_job(lookout->observer, job);
    monitor_unlock(&lookout->observer->lock);
    bool has_gap = clock_wall_ms() - visit->sampled_wall_ms > GAP_MS;
    visit->sampled_wall_ms = is_watched ? clock_wall_ms() : 0;
    if (!is_watched || !has_gap)
        return 0;
    const Dt__History *wire = rpc_unary(link, "ReadHistory", &(Dt__Empty)DT__EMPTY__INIT, &pool,
                                        clock_after(PATIENCE_MS), err);
    if (!wire)
        return -1;
    HOLD(&lookout->observer->lock);
    history_from_wire(&lookout->history, wire, AS_AGES);
    merge_losses(lookout->observer, &lookout->history);
    return 0;
}

static int read_book(struct visit *visit, struct link *link, const Dt__JobStatus *job,
                     struct dt_err *err)
{
    struct observer *observer = visit->lookout->observer;
    AUTO(pool_free) struct pool pool = {0};
    Dt__Steering steering = DT__STEERING__INIT;
    steering.run_id = job->run_id;
    steering.events_known = text_equal(visit->run_id, job->run_id) ? visit->events_known : 0;
    const Dt__Standing *standing =
        rpc_unary(link, "Steer", &steering, &pool, clock_after(PATIENCE_MS), err);
    if (!standing)
        return -1;
    HOLD(&observer->lock);
    bool is_kept = text_equal(observer->book.pages->run_id, job->run_id);
    book_merge(&observer->book, standing->book);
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
                (read_curves(visit, link, job, err) < 0 || read_book(visit, link, job, err) < 0)
            ? -1
            : 0;
    HOLD(&visit->lookout->observer->lock);
    node->status = status;
    lookout_hear(visit->lookout, node);
    node->status = NULL;
    monitor_notify(&visit->lookout->observer->lock);
    return result;
}

/* Returns false once the machine has gone. A failure starts it afresh, which bounds its memory. */
static bool prepare(struct visit *visit, bool has_failed)
{
    HOLD(&visit->lookout->observer->lock);
    struct machine *listed = &visit->lookout->node.machine;
    if (!has_failed) {
        visit->node.machine.state = listed->state;
        return !visit->lookout->is_gone;
    }
    pool_free(&visit->machine_pool);
    struct machine machine = machine_copy(&visit->machine_pool, listed);
    machine.provider = pool_copy(&visit->machine_pool, listed->provider, sizeof *listed->provider);
    node_init(&visit->node, &machine);
    visit->node.hurried = true;
    visit->node.patience_ms = PATIENCE_MS;
    return !visit->lookout->is_gone;
}

void *lookout_run(void *argument)
{
    struct visit visit = {.lookout = argument};
    struct lookout *lookout = argument;
    for (bool has_failed = true; prepare(&visit, has_failed);) {
        struct dt_err err;
        int64_t next_at = clock_after(LOOK_MS);
        if ((has_failed = node_try(&visit.node, ask, &visit, &err) < 0)) {
            node_free(&visit.node);
            next_at = clock_after(visit.node.machine.state == MACHINE_RUNNING ? AFTER_FAILURE_MS
                                                                              : LOOK_MS);
            HOLD(&lookout->observer->lock);
            lookout->node.failed = err.code != DT_EUNSUPPORTED;
            lookout->node.err = err;
        }
        clock_sleep(clock_left(next_at));
    }
    node_free(&visit.node);
    pool_free(&visit.machine_pool);
    lookout_free(lookout);
    return NULL;
}
