#include "coordinator/cluster/teardown.h"

#include "common/clock.h"
#include "common/text.h"
#include "coordinator/ui/say.h"

#define CONFIRM_TIMEOUT_MS SECONDS(35)
#define FIRST_PAUSE_MS 250

static int destroy_node(struct node *node, void *context, struct dt_err *err)
{
    struct provider *provider = context;
    node_disconnect(node);
    return provider->ops->destroy(provider, &node->machine, err);
}

static const struct machine *find_listed(const struct machine *machine, struct machines listing)
{
    for (size_t i = 0; i < listing.count; i++) {
        const struct machine *listed = &listing.items[i];
        if (text_equal(listed->id, machine->id) && (!listed->cluster || !machine->cluster ||
                                                    text_equal(listed->cluster, machine->cluster)))
            return listed;
    }
    return NULL;
}

/* Only a listing proves that a machine has gone, whatever the call to destroy it answered. */
static struct nodes keep_listed(struct provider *provider, struct nodes nodes)
{
    struct machines listing = {0};
    struct dt_err err;
    bool listed = provider->ops->list(provider, &listing, &err) == 0;
    struct nodes left = {0};
    for (size_t i = 0; i < nodes.count; i++) {
        struct node *node = nodes.items[i];
        if (listed && !find_listed(&node->machine, listing)) {
            node->failed = false;
            node_forget_route(&node->machine);
            continue;
        }
        if (!node->failed && listed)
            dt_err_set(&node->err, DT_EUNAVAILABLE, NULL, "%s still lists it", provider->ops->name);
        else if (!node->failed)
            dt_err_set(&node->err, err.code, err.hint, "cannot confirm that it has gone: %s",
                       err.msg);
        node->failed = true;
        nodes_add(provider->pool, &left, node);
    }
    return left;
}

static bool may_yet_go(struct nodes nodes)
{
    for (size_t i = 0; i < nodes.count; i++)
        if (dt_err_is_transient(&nodes.items[i]->err))
            return true;
    return false;
}

static size_t destroy_at(struct provider *provider, struct nodes nodes)
{
    int64_t deadline = clock_after(provider->ops->bills ? CONFIRM_TIMEOUT_MS : 0);
    for (int64_t pause_ms = FIRST_PAUSE_MS; nodes.count; pause_ms *= 2) {
        nodes_each(nodes, destroy_node, provider);
        nodes = keep_listed(provider, nodes);
        if (!may_yet_go(nodes) || clock_left(deadline) < pause_ms)
            break;
        if (pause_ms >= SECONDS(2))
            say("waiting for %s to drop %zu machine%s", provider->ops->name, nodes.count,
                text_plural(nodes.count));
        clock_sleep(pause_ms);
    }
    for (size_t i = 0; i < nodes.count && provider->ops->bills; i++) {
        struct node *node = nodes.items[i];
        dt_err_prefix(&node->err, "STILL BILLING $%.3f an hour", node->machine.price_per_hour);
        if (!*node->err.hint || dt_err_is_transient(&node->err))
            dt_err_hint(&node->err, "`dtrain destroy` again, or %s's own console",
                        provider->ops->name);
    }
    return nodes.count;
}

/* One that is stopped already is told to stop too: if it was outbid, it would start by itself. */
static int stop_node(struct node *node, void *context, struct dt_err *why_kept)
{
    (void)why_kept;
    struct provider *provider = context;
    node_disconnect(node);
    return provider->ops->stop(provider, &node->machine, &(struct dt_err){0});
}

/* Sets `failed` on those that the listing does not show as stopped, and returns how many. */
static size_t confirm_stopped(struct provider *provider, struct nodes nodes)
{
    struct machines listing = {0};
    bool listed = provider->ops->list(provider, &listing, &(struct dt_err){0}) == 0;
    size_t unconfirmed = 0;
    for (size_t i = 0; i < nodes.count; i++) {
        const struct machine *now = find_listed(&nodes.items[i]->machine, listing);
        nodes.items[i]->failed |= !listed || (now && now->state != MACHINE_STOPPED);
        unconfirmed += nodes.items[i]->failed;
    }
    return unconfirmed;
}

static size_t stop_at(struct provider *provider, struct nodes nodes)
{
    bool bills = provider->ops->bills;
    for (int64_t pause_ms = SECONDS(1); nodes.count; pause_ms *= 2) {
        nodes_each(nodes, stop_node, provider);
        if (!bills || confirm_stopped(provider, nodes) == 0 || pause_ms > SECONDS(4))
            break;
        clock_sleep(pause_ms);
    }
    for (size_t i = 0; i < nodes.count; i++) {
        struct node *node = nodes.items[i];
        dt_err_prefix(&node->err, "%s, as its results could not be fetched",
                      node->failed ? "not destroyed, and MAY STILL BE RUNNING"
                      : bills      ? "stopped but not destroyed (its disk STILL BILLS)"
                                   : "stopped but not destroyed");
        bool says_how_to_fetch = node->err.code == DT_ELIMIT && *node->err.hint;
        if (!says_how_to_fetch)
            dt_err_hint(&node->err, "`dtrain destroy` again when it runs, or with --discard to "
                                    "give up its results");
        node->failed = true;
    }
    return nodes.count;
}

struct teardown {
    size_t (*work)(struct provider *, struct nodes);
    struct nodes nodes[PROVIDER_LIMIT];
    size_t left[PROVIDER_LIMIT];
};

static void work_at(struct provider *provider, size_t index, void *context)
{
    struct teardown *teardown = context;
    teardown->left[index] = teardown->work(provider, teardown->nodes[index]);
}

/* Side by side, so that a provider that is down keeps no other's machines billing. */
static size_t at_each_provider(struct nodes nodes, size_t (*work)(struct provider *, struct nodes))
{
    AUTO(pool_free) struct pool pool = {0};
    struct teardown teardown = {.work = work};
    struct provider *providers[PROVIDER_LIMIT] = {0};
    size_t count = 0, left = 0;
    for (size_t i = 0; i < nodes.count; i++) {
        size_t at = 0;
        while (at < count && providers[at] != nodes.items[i]->provider)
            at++;
        count = MAX(count, at + 1);
        providers[at] = nodes.items[i]->provider;
        nodes_add(&pool, &teardown.nodes[at], nodes.items[i]);
    }
    providers_each(providers, count, work_at, &teardown);
    for (size_t i = 0; i < count; i++)
        left += teardown.left[i];
    return left;
}

size_t teardown_destroy(struct nodes nodes)
{
    return at_each_provider(nodes, destroy_at);
}

void teardown_stop(struct nodes nodes)
{
    at_each_provider(nodes, stop_at);
}
