#include "common/io.h"
#include "common/text.h"
#include "coordinator/cli/command.h"
#include "coordinator/cli/report.h"
#include "coordinator/ui/say.h"

static int check_provider_is_free(struct cluster *cluster, struct dt_err *err)
{
    const char *own = cluster->record.provider;
    if (own && !cluster->record.destroyed && !text_equal(own, cluster->provider.ops->name))
        return dt_fail(err, DT_ESTATE, "another --cluster NAME, or `dtrain destroy` first",
                       "cluster '%s' has %s nodes, and a cluster has one provider", cluster->name,
                       own);
    return 0;
}

static bool has_machine(const struct cluster *cluster, const char *id)
{
    for (size_t i = 0; i < cluster->nodes.count; i++)
        if (text_equal(cluster->nodes.items[i]->machine.id, id))
            return true;
    return false;
}

static int create_all(struct cluster *cluster, const struct want *want, uint32_t first_index,
                      struct dt_err *err)
{
    struct provider *provider = &cluster->provider;
    struct offers offers = {0};
    if (provider->ops->search(provider, want, &offers, err) < 0)
        return -1;
    if (cluster->nodes.count + offers.count > JOB_NODE_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "a cluster has at most %d nodes", JOB_NODE_LIMIT);
    cluster->record.provider = provider->ops->name;
    cluster->record.destroyed = false;
    if (cluster_record_save(cluster->name, &cluster->record, err) < 0)
        return -1;
    for (size_t i = 0; i < offers.count; i++)
        if (!has_machine(cluster, offers.items[i].id) &&
            provider->ops->create(provider, want, &offers.items[i], cluster->name, first_index++,
                                  err) < 0)
            return -1;
    return 0;
}

/* Nodes that were there before are enrolled again too, as their share of the GPUs may change. */
static int start_agent(struct node *node, void *context, struct dt_err *err)
{
    (void)context;
    return node_enrol(node, err) < 0 ? -1 : node_survey(node, true, err);
}

static int release(struct node *node, void *provider, struct dt_err *err)
{
    const struct provider_ops *ops = node->machine.provider;
    bool was_running_already = node->status && node->status->job;
    node_forget_route(&node->machine);
    if (!was_running_already && node->status && ops->destroy(provider, &node->machine, err) == 0)
        return 0;
    return ops->destroy_keeps_files ? ops->abandon(provider, &node->machine, err)
                                    : ops->destroy(provider, &node->machine, err);
}

static int rent(struct args *args, struct dt_err *err)
{
    args->want.names = args->operands.words;
    if (args->want.count == 0 || args->want.count > JOB_NODE_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "-n is from 1 to %d", JOB_NODE_LIMIT);
    AUTO(cluster_close) struct cluster cluster = {0};
    if (cluster_open(&cluster, args->cluster, args->provider, TO_RENT, err) < 0)
        return -1;
    AUTO(io_close) int lock = cluster_lock(cluster.name, err);
    if (lock < 0 || check_provider_is_free(&cluster, err) < 0 ||
        cluster_list(&cluster, UPGRADE_IF_IDLE, err) < 0)
        return -1;
    size_t before = cluster.nodes.count;
    uint32_t first_index = before ? cluster.nodes.items[before - 1]->machine.index + 1 : 0;
    if (create_all(&cluster, &args->want, first_index, err) < 0 ||
        cluster_list(&cluster, UPGRADE_IF_IDLE, err) < 0)
        return -1;
    nodes_each(cluster.nodes, start_agent, NULL);
    struct nodes added = {cluster.nodes.items + before, cluster.nodes.count - before};
    if (nodes_report(added, err) < 0) {
        nodes_each(added, release, &cluster.provider);
        cluster.record.destroyed = before == 0;
        cluster_record_save(cluster.name, &cluster.record, &(struct dt_err){0});
        return -1;
    }
    if (args->json) {
        AUTO(json_free) cJSON *json = cluster_to_json(&cluster);
        json_print(json);
    } else {
        printf("cluster '%s' has %zu node%s\n", cluster.name, cluster.nodes.count,
               text_plural(cluster.nodes.count));
    }
    return 0;
}

static const struct option_spec flags[] = {
    {"nodes", 'n', OPTION_COUNT, ARG(want.count), "N", "how many; default: 1"},
    {"ssh-key", 'i', OPTION_TEXT, ARG(want.ssh_key), "FILE", "the private key to log in with"},
    {"wait", 0, OPTION_SWITCH, ARG(wait), NULL, "wait for the agents"},
    YES_FLAG,
    JSON_FLAG,
    {0},
};

const struct command rent_command = {
    .name = "rent",
    .operands = "[HOST...]",
    .summary = "add machines to the cluster",
    .example = "dtrain rent --provider ssh me@box1 me@box2:2222",
    .flags = flags,
    .most_words = SIZE_MAX,
    .run = rent,
};
