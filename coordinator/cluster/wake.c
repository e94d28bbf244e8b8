#include "coordinator/cluster/wake.h"

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/ui/say.h"

#define TAKEN_MS SECONDS(15) /* still stopped after this, it is waiting for its GPU */
#define BOOT_MS MINUTES(10)
#define FIRST_PAUSE_MS 250
#define LONGEST_PAUSE_MS SECONDS(4)

static int reach(struct node *node, void *context, struct dt_err *err)
{
    (void)context;
    node->hurried = true;
    int result = node_survey(node, false, err);
    node->hurried = false;
    return result;
}

/* Returns whether any may yet come up. */
static bool look(struct cluster *cluster, const struct strings *woken, int64_t waited_ms)
{
    struct nodes nodes = {0};
    for (size_t i = 0; i < woken->count; i++)
        if (cluster_find(cluster, woken->items[i]))
            nodes_add(&cluster->pool, &nodes, cluster_find(cluster, woken->items[i]));
    nodes_each(nodes, reach, NULL);
    for (size_t i = 0; i < nodes.count; i++)
        if (nodes.items[i]->failed &&
            waited_ms < (nodes.items[i]->machine.state == MACHINE_STOPPED ? TAKEN_MS : BOOT_MS))
            return true;
    return false;
}

static void give_up_on(struct node *node)
{
    /* A request to start stays queued, and would begin to bill at any time. */
    node->provider->ops->stop(node->provider, &node->machine, &(struct dt_err){0});
    if (node->machine.state != MACHINE_STOPPED)
        return;
    int64_t ends_at_ms = SECONDS(node->machine.terms.ends_at);
    if (ends_at_ms && ends_at_ms <= clock_wall_ms()) {
        dt_err_set(&node->err, DT_ESTATE, NULL, "it cannot be started, as its rental has ended");
        dt_err_hint(&node->err, "copy from it now with %s's own tools, as its disk will be deleted",
                    node->provider->ops->name);
        return;
    }
    dt_err_set(&node->err, DT_ESTATE, NULL,
               "it cannot be started, as its GPU is taken or costs more than was agreed");
    dt_err_hint(
        &node->err,
        "again later, as its disk is kept; or copy from the stopped machine with %s's own tools",
        node->provider->ops->name);
}

int cluster_wake(struct cluster *cluster, struct nodes *nodes, struct strings *woken,
                 struct dt_err *err)
{
    struct strings ids = {0};
    for (size_t i = 0; i < nodes->count; i++) {
        const struct machine *machine = &nodes->items[i]->machine;
        struct provider *provider = nodes->items[i]->provider;
        strings_add(&cluster->pool, &ids, machine->id);
        if (machine->state != MACHINE_STOPPED || !machine->used || !provider->ops->start)
            continue;
        say("starting %s again, to get at its files", node_name(&cluster->pool, nodes->items[i]));
        strings_add(&cluster->pool, woken, machine->id);
        provider->ops->start(provider, machine, machine->successor.max_price, &(struct dt_err){0});
    }
    if (woken->count == 0)
        return 0;
    int64_t began_at = clock_ms(), pause_ms = FIRST_PAUSE_MS;
    do {
        clock_sleep(pause_ms);
        pause_ms = MIN(pause_ms * 2, LONGEST_PAUSE_MS);
        if (cluster_list(cluster, START_IF_STOPPED, err) < 0) {
            cluster_put_back(cluster, woken);
            return -1;
        }
    } while (look(cluster, woken, clock_ms() - began_at));
    *nodes = (struct nodes){0};
    for (size_t i = 0; i < ids.count; i++)
        if (cluster_find(cluster, ids.items[i]))
            nodes_add(&cluster->pool, nodes, cluster_find(cluster, ids.items[i]));
    nodes_survey(*nodes, false);
    for (size_t i = 0; i < nodes->count; i++)
        if (nodes->items[i]->failed && strings_contain(woken, nodes->items[i]->machine.id))
            give_up_on(nodes->items[i]);
    return 0;
}

void cluster_put_back(struct cluster *cluster, const struct strings *woken)
{
    for (size_t i = 0; i < woken->count; i++) {
        struct node *node = cluster_find(cluster, woken->items[i]);
        struct dt_err err;
        if (node && node->provider->ops->stop(node->provider, &node->machine, &err) < 0)
            say_warning("%s MAY STILL BE RUNNING: %s", node_name(&cluster->pool, node), err.msg);
    }
    if (woken->count)
        say("stopped %s again; `dtrain destroy` ends the bill for the disk",
            woken->count == 1 ? "it" : "them");
}
