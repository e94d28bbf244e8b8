#include "coordinator/cluster/cluster.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "common/thread.h"
#include "coordinator/machine/ssh_key.h"
#include "coordinator/ui/say.h"

#define GLANCE_MS SECONDS(8)
#define GLANCE_MS_PER_NODE 50 /* handshakes share the laptop's cores */

const char *cluster_choose_name(const char *given, struct dt_err *err)
{
    const char *name = given ? given : env_own("DTRAIN_CLUSTER");
    name = name ? name : "default";
    if (text_is_name(name, CLUSTER_NAME_LIMIT))
        return home_check(err) < 0 ? NULL : name;
    dt_err_set(err, DT_EUSAGE, NULL,
               "'%.64s' cannot name a cluster: use up to %d letters, digits, '-', '_' and '.'",
               name, CLUSTER_NAME_LIMIT);
    return NULL;
}

int cluster_open(struct cluster *cluster, const char *name, const char *provider,
                 enum cluster_purpose purpose, struct dt_err *err)
{
    if (!(cluster->name = cluster_choose_name(name, err)) ||
        cluster_record_load(&cluster->pool, cluster->name, &cluster->record, err) < 0)
        return -1;
    return cluster_choose_providers(cluster, provider, purpose, err);
}

static void free_nodes(struct cluster *cluster)
{
    for (size_t i = 0; i < cluster->borrowed.count; i++)
        node_free(cluster->borrowed.items[i]);
    cluster->nodes = cluster->borrowed = (struct nodes){0};
}

struct node *cluster_borrow(struct cluster *cluster, const struct machine *machine,
                            enum effort effort)
{
    struct node *node = POOL_NEW(&cluster->pool, struct node, 1);
    node_init(node, machine);
    node->provider = cluster_provider(cluster, machine->provider);
    /* A machine that has run nothing has no job that starting its agent could wake. */
    node->effort = machine->used ? effort : MAX(effort, START_IF_STOPPED);
    if (!machine->ssh_key && machine->provider->authorize)
        node->machine.ssh_key = ssh_key_find(&cluster->pool, cluster->record.ssh_key);
    nodes_add(&cluster->pool, &cluster->borrowed, node);
    return node;
}

static int compare_indexes(const void *left, const void *right)
{
    uint32_t a = (*(struct node *const *)left)->machine.index;
    uint32_t b = (*(struct node *const *)right)->machine.index;
    return (a > b) - (a < b);
}

int cluster_list(struct cluster *cluster, enum effort effort, struct dt_err *err)
{
    struct machines listing = {0};
    if (cluster_list_providers(cluster, &listing, err) < 0)
        return -1;
    free_nodes(cluster);
    cluster->listing = listing;
    for (size_t i = 0; i < listing.count; i++) {
        const struct machine *machine = &listing.items[i];
        if (machine->cluster && text_equal(machine->cluster, cluster->name))
            nodes_add(&cluster->pool, &cluster->nodes, cluster_borrow(cluster, machine, effort));
    }
    if (cluster->nodes.count)
        qsort(cluster->nodes.items, cluster->nodes.count, sizeof(struct node *), compare_indexes);
    return 0;
}

struct node *cluster_find(const struct cluster *cluster, const char *machine_id)
{
    for (size_t i = 0; i < cluster->nodes.count; i++)
        if (text_equal(cluster->nodes.items[i]->machine.id, machine_id))
            return cluster->nodes.items[i];
    return NULL;
}

bool cluster_has_slot(const struct cluster *cluster, uint32_t index)
{
    for (size_t i = 0; i < cluster->nodes.count; i++)
        if (cluster->nodes.items[i]->machine.index == index)
            return true;
    return false;
}

void cluster_close(struct cluster *cluster)
{
    free_nodes(cluster);
    for (size_t i = 0; i < cluster->provider_count; i++)
        pool_free(&cluster->provider_pools[i]);
    pool_free(&cluster->pool);
}

int cluster_select(struct cluster *cluster, int64_t index, struct nodes *selected,
                   struct dt_err *err)
{
    if (cluster->nodes.count == 0)
        return dt_fail(err, DT_ENOTFOUND,
                       "`dtrain rent`, or `dtrain status --all` for other clusters",
                       "cluster '%s' has no nodes", cluster->name);
    *selected = (struct nodes){0};
    for (size_t i = 0; i < cluster->nodes.count; i++)
        if (index == EVERY_NODE || cluster->nodes.items[i]->machine.index == index)
            nodes_add(&cluster->pool, selected, cluster->nodes.items[i]);
    if (selected->count == 0)
        return dt_fail(err, DT_EUSAGE, "`dtrain status` lists the nodes",
                       "cluster '%s' has no node %lld", cluster->name, (long long)index);
    return 0;
}

void nodes_add(struct pool *pool, struct nodes *nodes, struct node *node)
{
    POOL_APPEND(pool, nodes->items, nodes->count, node);
}

struct task {
    struct node *node;
    int (*work)(struct node *, void *, struct dt_err *);
    void *context;
    pthread_t thread;
};

static void *run_task(void *argument)
{
    struct task *task = argument;
    task->node->failed = task->work(task->node, task->context, &task->node->err) < 0;
    return NULL;
}

size_t nodes_each(struct nodes nodes, int (*work)(struct node *, void *context, struct dt_err *),
                  void *context)
{
    AUTO(pool_free) struct pool pool = {0};
    struct task *tasks = POOL_NEW(&pool, struct task, nodes.count);
    for (size_t i = 0; i < nodes.count; i++) {
        tasks[i] = (struct task){.node = nodes.items[i], .work = work, .context = context};
        tasks[i].thread = thread_start(run_task, &tasks[i]);
    }
    size_t failures = 0;
    for (size_t i = 0; i < nodes.count; i++) {
        pthread_join(tasks[i].thread, NULL);
        failures += nodes.items[i]->failed;
    }
    return failures;
}

size_t nodes_each_lead_first(struct nodes nodes,
                             int (*work)(struct node *, void *context, struct dt_err *),
                             void *context)
{
    if (nodes_each((struct nodes){nodes.items, 1}, work, context))
        return 1;
    return nodes_each((struct nodes){nodes.items + 1, nodes.count - 1}, work, context);
}

double nodes_price(struct nodes nodes)
{
    double price = 0;
    bool bills = nodes_bill(nodes);
    for (size_t i = 0; i < nodes.count; i++)
        if (!bills || nodes.items[i]->machine.provider->bills) /* the user's own have no price */
            price += nodes.items[i]->machine.price_per_hour;
    return price;
}

bool nodes_bill(struct nodes nodes)
{
    for (size_t i = 0; i < nodes.count; i++)
        if (nodes.items[i]->machine.provider->bills)
            return true;
    return false;
}

const char *nodes_provider_names(struct pool *pool, struct nodes nodes)
{
    struct provider_list list = {0};
    for (size_t i = 0; i < nodes.count; i++)
        provider_list_add(&list, nodes.items[i]->machine.provider);
    return provider_list_names(pool, &list);
}

static int survey(struct node *node, void *hardware, struct dt_err *err)
{
    return node_survey(node, *(bool *)hardware, err);
}

size_t nodes_survey(struct nodes nodes, bool hardware)
{
    return nodes_each(nodes, survey, &hardware);
}

void nodes_hurry(struct nodes nodes)
{
    for (size_t i = 0; i < nodes.count; i++) {
        nodes.items[i]->hurried = true;
        nodes.items[i]->patience_ms = GLANCE_MS + GLANCE_MS_PER_NODE * (int64_t)nodes.count;
    }
}

void nodes_glance(struct nodes nodes)
{
    nodes_hurry(nodes);
    nodes_survey(nodes, false);
}

static int read_ledger(struct node *node, void *context, struct dt_err *err)
{
    (void)context;
    const Dt__SteerReply *standing =
        node_call(node, "Steer", &(Dt__Steering)DT__STEERING__INIT, node->patience_ms, err);
    if (standing && node_check_status(standing->status, err) < 0)
        standing = NULL;
    node->status = standing ? standing->status : NULL;
    node->ledger = standing ? standing->ledger : NULL;
    return standing ? 0 : -1;
}

void nodes_read_ledgers(struct nodes nodes)
{
    nodes_each(nodes, read_ledger, NULL);
}

const char *node_name(struct pool *pool, const struct node *node)
{
    if (!node->machine.cluster)
        return pool_printf(pool, "machine %s", node->machine.id);
    if (node->machine.ssh_route_count == 0 && !node->machine.behind_nat)
        return pool_printf(pool, "node %u", node->machine.index);
    return pool_printf(pool, "node %u (%s)", node->machine.index, node->machine.id);
}

int nodes_report(struct nodes nodes, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    int result = 0;
    for (size_t i = 0; i < nodes.count; i++) {
        if (!nodes.items[i]->failed)
            continue;
        if (result < 0)
            say_error(err);
        *err = nodes.items[i]->err;
        result = dt_wrap(err, "%s", node_name(&pool, nodes.items[i]));
    }
    return result;
}
