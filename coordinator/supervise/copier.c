/* The laptop's copy of the checkpoint: keeping it, and giving it back. */
#include "coordinator/supervise/internal.h"

#include "coordinator/ui/say.h"
#include "proto/vault_transfer.h"

#define LOOK_MS 250
#define RETRY_MS SECONDS(2)

/* The one with the newest version. Of several, not the lead, which has most to send. */
static struct station *choose_source(struct supervisor *supervisor, Dt__Version *version,
                                     bool is_due)
{
    HOLD(&supervisor->lock);
    const struct world *world = &supervisor->world;
    struct station *best = NULL;
    *version = world->on_laptop;
    for (size_t i = 0; i < world->post_count; i++) {
        const struct post *post = world->posts[i];
        bool is_urgent = post->unfit || post->lost_at || supervisor->plan.hold;
        int order = version_compare(&post->held, version);
        if (post_is_answering(world, post) && (is_due || is_urgent) &&
            (order > 0 || (order == 0 && best && best->post.position == 0))) {
            best = supervisor->stations[i];
            *version = post->held;
        }
    }
    return best;
}

static int pull(struct station *source, const char *vault, const Dt__Version *version, bool doubts,
                struct dt_err *err)
{
    AUTO(node_free) struct node node;
    AUTO(pool_free) struct pool pool = {0};
    station_open(source, &node);
    struct link *link = node_link(&node, err);
    int result =
        link ? vault_pull(link, vault, version, doubts, (struct transfer_meter){0}, err) : -1;
    const Dt__Manifest *newest = vault_newest_whole(&pool, vault);
    if (newest)
        vault_flush(vault, newest);
    HOLD(&source->supervisor->lock);
    /* One that is being sent back stays until that is done. */
    if (!source->supervisor->is_pushing)
        vault_prune(vault, &(struct vault_keep){.newest = 1});
    version_set(&source->supervisor->world.on_laptop, newest ? newest->version : NULL);
    supervisor_wake(source->supervisor);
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
    const char *vault = run_path(&pool, supervisor->task.run, RUN_VAULT);
    bool has_warned = false, doubts = false;
    for (int64_t pause_ms = 0, due_at = 0; pause_copying(supervisor, pause_ms);) {
        Dt__Version version;
        struct dt_err err;
        struct station *source = choose_source(supervisor, &version, clock_left(due_at) == 0);
        int64_t began_at = clock_ms();
        pause_ms = LOOK_MS;
        if (!source)
            continue;
        int result = pull(source, vault, &version, doubts, &err);
        doubts = result < 0 && err.code == DT_EPROTO;
        if (result == 0) {
            due_at = began_at + supervisor->task.spec->checkpoints->copy_every_ms;
            continue;
        }
        pause_ms = RETRY_MS;
        if (!has_warned && (doubts || err.code == DT_ELIMIT || err.code == DT_EFAILED)) {
            say_warning("this laptop has no copy of the newest checkpoint: %s", err.msg);
            has_warned = true;
        }
    }
}

void push_checkpoint(void *argument)
{
    struct station *lead = argument;
    struct supervisor *supervisor = lead->supervisor;
    AUTO(node_free) struct node node;
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err err;
    station_open(lead, &node);
    monitor_lock(&supervisor->lock);
    Dt__Version version = supervisor->world.on_laptop;
    monitor_unlock(&supervisor->lock);
    const char *vault = run_path(&pool, supervisor->task.run, RUN_VAULT);
    say("sending this laptop's checkpoint to node %u", node.machine.index);
    struct link *link = node_link(&node, &err);
    bool has_failed =
        !link || vault_push(link, vault, &version, (struct transfer_meter){0}, &err) < 0;
    if (has_failed)
        say_warning("the checkpoint did not reach node %u: %s", node.machine.index, err.msg);
    const Dt__Manifest *sent = vault_newest_whole(&pool, vault);
    if (sent && has_failed && err.code == DT_EPROTO) {
        vault_verify(vault, sent);
        sent = vault_newest_whole(&pool, vault);
    }
    pause_copying(supervisor, RETRY_MS); /* until the lead has said that it has it */
    HOLD(&supervisor->lock);
    if (!sent)
        version_set(&supervisor->world.on_laptop, NULL);
    supervisor->is_pushing = false;
}
