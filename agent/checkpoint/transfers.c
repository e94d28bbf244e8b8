/* Versions on their way to and from this node: serving them, and counting and pacing the bytes. */
#include "agent/checkpoint/internal.h"

#include "agent/host/usage.h"
#include "common/text.h"

#define SAMPLE_MS 100

static void note_moved(void *context, uint64_t bytes)
{
    struct checkpoints *checkpoints = context;
    HOLD(&checkpoints->lock);
    checkpoints->copied_bytes += bytes;
    checkpoints->copied_at = clock_ms();
}

static void note_taken(void *context, uint64_t bytes)
{
    struct checkpoints *checkpoints = context;
    spend_limit_count_checkpoint_bytes(checkpoints->node->spend_limit, bytes, false);
    note_moved(checkpoints, bytes);
}

static bool shares_the_link(struct checkpoints *checkpoints)
{
    HOLD(&checkpoints->lock);
    return checkpoints->spec->n_members > 1 && checkpoints->workers.busy &&
           !checkpoints->ending_since;
}

static void note_given(void *context, uint64_t bytes)
{
    struct checkpoints *checkpoints = context;
    spend_limit_count_checkpoint_bytes(checkpoints->node->spend_limit, bytes, true);
    note_moved(checkpoints, bytes);
    pace_count(&checkpoints->pace, bytes);
    if (shares_the_link(checkpoints))
        clock_sleep(pace_pause_us(&checkpoints->pace, bytes, clock_us()) / 1000);
}

void checkpoints_sample_link(struct checkpoints *checkpoints)
{
    if (shares_the_link(checkpoints) && !clock_left(checkpoints->sample_link_at)) {
        checkpoints->sample_link_at = clock_after(SAMPLE_MS);
        pace_sample(&checkpoints->pace, usage_sent_bytes(), clock_us());
    }
}

struct transfer_meter checkpoints_taking_meter(struct checkpoints *checkpoints)
{
    return (struct transfer_meter){note_taken, checkpoints};
}

struct transfer_meter checkpoints_giving_meter(struct checkpoints *checkpoints)
{
    return (struct transfer_meter){note_given, checkpoints};
}

struct transfer_meter checkpoints_local_meter(struct checkpoints *checkpoints)
{
    return (struct transfer_meter){note_moved, checkpoints};
}

bool checkpoints_copies_wait(const struct checkpoints *checkpoints)
{
    return !checkpoints->settings->copy_every_ms && checkpoints->workers.busy &&
           spend_limit_copies_are_too_dear(checkpoints->node->spend_limit);
}

static int check_copy(struct checkpoints *checkpoints, const Dt__Version *version,
                      struct pool *pool, struct dt_err *err)
{
    const Dt__Manifest *doubted =
        checkpoint_cache_load_manifest(pool, checkpoints->cache, version, err);
    int result = doubted ? checkpoint_cache_verify(checkpoints->cache, doubted, err) : -1;
    checkpoints_cache_changed(checkpoints);
    return result;
}

int checkpoints_lend(struct checkpoints *checkpoints, const struct rpc_request *request,
                     const Dt__VersionStep *asked, struct dt_err *err)
{
    if (!asked || (asked->doubts && asked->version &&
                   check_copy(checkpoints, asked->version, request->pool, err) < 0))
        return -1;
    /* The lead sees to it that what members fetch is kept. */
    bool is_owner = request->call->link->role == ROLE_OWNER;
    monitor_lock(&checkpoints->lock);
    if (is_owner)
        version_set(&checkpoints->lent, asked->version);
    monitor_unlock(&checkpoints->lock);
    int result = checkpoint_cache_give(request->call, checkpoints->cache, asked->version,
                                       checkpoints_giving_meter(checkpoints), err);
    HOLD(&checkpoints->lock);
    if (is_owner && version_compare(&checkpoints->lent, asked->version) == 0)
        version_set(&checkpoints->lent, NULL);
    return result;
}

void checkpoints_note_owners_copy(struct checkpoints *checkpoints, const Dt__Version *version)
{
    HOLD(&checkpoints->lock);
    version_set(&checkpoints->given, version);
}

int checkpoints_serve(struct checkpoints *checkpoints, const struct rpc_request *request,
                      struct dt_err *err)
{
    if (text_equal(request->method, "ReadVersion"))
        return checkpoints_lend(checkpoints, request, rpc_expect(request->call, request->pool, err),
                                err);
    if (text_equal(request->method, "Confer")) {
        const Dt__CheckpointOrder *order =
            confer_here(checkpoints, request->message, request->pool, err);
        return order ? rpc_send(request->call, order, err) : -1;
    }
    monitor_lock(&checkpoints->lock);
    const Dt__Version *awaited =
        checkpoints->planner ? planner_awaited_version(checkpoints->planner) : NULL;
    monitor_unlock(&checkpoints->lock);
    pthread_mutex_lock(&checkpoints->node->taking_version);
    int result = checkpoint_cache_take(request->call, checkpoints->cache,
                                       awaited ? awaited : checkpoints->settings->awaited,
                                       checkpoints_taking_meter(checkpoints), err);
    pthread_mutex_unlock(&checkpoints->node->taking_version);
    checkpoints_cache_changed(checkpoints);
    return result;
}
