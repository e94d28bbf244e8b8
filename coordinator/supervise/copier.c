/* The laptop's copy of the checkpoint: keeping it, and giving it back. */
#include "coordinator/supervise/internal.h"

#include "coordinator/ui/say.h"
#include "lib/checkpoint/cache_transfer.h"

#define LOOK_MS 250
#define RETRY_MS SECONDS(2)

/* The one with the newest version. Of several, not the lead, which has most to send. */
static struct node_session *choose_source(struct supervisor *supervisor, Dt__Version *version,
                                          bool is_due)
{
    HOLD(&supervisor->lock);
    const struct world *world = &supervisor->world;
    struct node_session *best = NULL;
    *version = world->on_laptop;
    for (size_t i = 0; i < world->node_count; i++) {
        const struct node_facts *node = world->nodes[i];
        bool is_urgent = node->unfit || node->lost_at || supervisor->plan.hold;
        int order = version_compare(&node->held, version);
        /* A machine that is about to go is copied whatever that costs. */
        bool may_copy = is_urgent || (is_due && !node->copies_wait);
        bool spares_the_lead = order == 0 && best && best->facts.position == 0;
        if (node_is_answering(world, node) && may_copy && (order > 0 || spares_the_lead)) {
            best = supervisor->sessions[i];
            *version = node->held;
        }
    }
    return best;
}

void supervisor_note_copies(struct supervisor *supervisor, struct whole_saves saves)
{
    struct world *world = &supervisor->world;
    version_set(&world->on_laptop, saves.newest ? saves.newest->version : NULL);
    version_set(&world->earlier_on_laptop, saves.earlier ? saves.earlier->version : NULL);
}

/* An older version is dropped only once the newest has reached the disk. */
static int take_stock(struct supervisor *supervisor, const char *cache, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct whole_saves saves;
    monitor_lock(&supervisor->lock);
    Dt__Version flushed = supervisor->world.on_laptop;
    monitor_unlock(&supervisor->lock);
    if (checkpoint_cache_find_whole(&pool, cache, &saves, err) < 0)
        return -1;
    if (saves.newest && version_compare(saves.newest->version, &flushed) != 0 &&
        checkpoint_cache_flush(cache, saves.newest,
                               checkpoint_cache_load_manifest(&pool, cache, &flushed, err),
                               err) < 0)
        return -1;
    monitor_lock(&supervisor->lock);
    supervisor_note_copies(supervisor, saves);
    /* What the lead has been promised, or is being sent, stays. */
    Dt__Version promised[] = {supervisor->world.on_laptop, supervisor->to_push};
    struct checkpoint_cache_keep keep = {1, .versions = (Dt__Version *[]){promised, promised + 1},
                                         .version_count = supervisor->is_pushing ? 2 : 1};
    monitor_unlock(&supervisor->lock);
    if (checkpoint_cache_prune(cache, &keep, err) < 0 ||
        checkpoint_cache_find_whole(&pool, cache, &saves, err) < 0)
        return -1;
    HOLD(&supervisor->lock);
    supervisor_note_copies(supervisor, saves);
    supervisor_wake(supervisor);
    return 0;
}

static int pull(struct node_session *source, const char *cache, const Dt__Version *version,
                bool doubts, struct dt_err *err)
{
    AUTO(node_free) struct node node;
    struct dt_err own;
    session_open(source, &node);
    struct link *link = node_link(&node, err);
    int result =
        link ? checkpoint_cache_pull(link, cache, version, doubts, (struct transfer_meter){0}, err)
             : -1;
    if (take_stock(source->supervisor, cache, &own) < 0)
        return dt_fail(err, DT_EFAILED, own.hint, "%s", own.msg);
    return result < 0 ? dt_wrap(err, "node %u", node.machine.index) : 0;
}

static bool pause_copying(struct supervisor *supervisor, int64_t pause_ms)
{
    HOLD(&supervisor->lock);
    int64_t deadline = clock_after(pause_ms);
    while (!supervisor->closing && monitor_wait(&supervisor->lock, deadline)) {
    }
    return !supervisor->closing && !supervisor->is_finishing;
}

void copy_checkpoints(void *argument)
{
    struct supervisor *supervisor = argument;
    AUTO(pool_free) struct pool pool = {0};
    const char *cache = run_path(&pool, supervisor->task.run, RUN_CHECKPOINT_CACHE);
    bool has_warned = false, doubts = false;
    for (int64_t pause_ms = 0, due_at = 0; pause_copying(supervisor, pause_ms);) {
        Dt__Version version;
        struct dt_err err;
        struct node_session *source = choose_source(supervisor, &version, clock_left(due_at) == 0);
        int64_t began_at = clock_ms();
        pause_ms = LOOK_MS;
        if (!source)
            continue;
        int result = pull(source, cache, &version, doubts, &err);
        doubts = result < 0 && err.code == DT_EPROTO;
        if (result == 0) {
            due_at = began_at + supervisor->task.spec->checkpoints->copy_every_ms;
            continue;
        }
        pause_ms = RETRY_MS;
        bool will_not_pass = doubts || err.code == DT_ELIMIT || err.code == DT_EFAILED;
        if (will_not_pass && !has_warned) {
            say_warning("this laptop has no copy of the newest checkpoint: %s", err.msg);
            has_warned = true;
        }
    }
}

void push_checkpoint(void *argument)
{
    struct node_session *lead = argument;
    struct supervisor *supervisor = lead->supervisor;
    AUTO(node_free) struct node node;
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err err;
    session_open(lead, &node);
    monitor_lock(&supervisor->lock);
    Dt__Version version = supervisor->to_push;
    monitor_unlock(&supervisor->lock);
    const char *cache = run_path(&pool, supervisor->task.run, RUN_CHECKPOINT_CACHE);
    say("sending this laptop's checkpoint to node %u", node.machine.index);
    struct link *link = node_link(&node, &err);
    bool has_failed =
        !link || checkpoint_cache_push(link, cache, &version, (struct transfer_meter){0}, &err) < 0;
    if (has_failed)
        say_warning("the checkpoint did not reach node %u: %s", node.machine.index, err.msg);
    bool may_be_damaged = has_failed && (err.code == DT_EPROTO || err.code == DT_ENOTFOUND);
    const Dt__Manifest *sent =
        may_be_damaged ? checkpoint_cache_load_manifest(&pool, cache, &version, &err) : NULL;
    struct whole_saves saves;
    bool is_checked = may_be_damaged &&
                      (!sent || checkpoint_cache_verify(cache, sent, &err) == 0) &&
                      checkpoint_cache_find_whole(&pool, cache, &saves, &err) == 0;
    pause_copying(supervisor, RETRY_MS); /* until the lead has said that it has it */
    HOLD(&supervisor->lock);
    if (is_checked)
        supervisor_note_copies(supervisor, saves);
    supervisor->is_pushing = false;
}
