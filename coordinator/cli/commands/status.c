#include "common/clock.h"

#include "common/text.h"
#include "coordinator/cli/platform/platform.h"
#include "coordinator/cluster/traffic.h"
#include "coordinator/machine/shell.h"
#include "coordinator/status/census.h"
#include "coordinator/status/hardware.h"
#include "coordinator/status/offers.h"
#include "coordinator/status/rental_end.h"
#include "coordinator/status/report.h"
#include "coordinator/ui/hints.h"
#include "coordinator/ui/say.h"
#include "coordinator/ui/table.h"
#include <string.h>

#define WATCH_INTERVAL_MS SECONDS(3)

static void print_nodes(struct pool *pool, struct nodes nodes)
{
    bool any_ends = false;
    for (size_t i = 0; i < nodes.count; i++)
        any_ends = any_ends || nodes.items[i]->machine.terms.ends_at > 0;
    bool is_mixed = strchr(nodes_provider_names(pool, nodes), ',');
    struct table table =
        table_new(pool, pool_printf(pool, "NODE|%sID|STATE|GPUS|$/HOUR|%sSSH",
                                    is_mixed ? "PROVIDER|" : "", any_ends ? "ENDS|" : ""));
    for (size_t i = 0; i < nodes.count; i++) {
        const struct node *node = nodes.items[i];
        const char *ssh = shell_suggested_command(pool, &node->machine, node_ssh_route(node));
        bool tunnelled = node->status && !node->route->stream;
        table_add(&table, "%u", node->machine.index);
        if (is_mixed)
            table_add(&table, "%s", node->machine.provider->name);
        table_add(&table, "%s", node->machine.id);
        table_add(&table, "%s%s", node_state_name(node), tunnelled ? " (tunnel)" : "");
        struct offer terms = node->machine.terms;
        if (node->status && !terms.gpu_name)
            terms.gpus = (double)node->status->n_gpus;
        table_add(&table, "%s", describe_gpus(pool, &terms));
        table_add(&table, "%s", figure(pool, node->machine.price_per_hour, 3, ""));
        if (any_ends)
            table_add(&table, "%s", rental_end_text(pool, &terms));
        table_add(&table, "%s",
                  ssh                   ? ssh
                  : node->machine.token ? "-"
                                        : hints_command(pool, pool_printf(pool, "dtrain ssh %u",
                                                                          node->machine.index)));
    }
    table_print(&table);
}

static void print_cluster(struct cluster *cluster, struct cluster_jobs jobs)
{
    struct pool *pool = &cluster->pool;
    struct nodes nodes = cluster->nodes;
    if (nodes.count == 0) {
        printf("cluster '%s' has no nodes\n", cluster->name);
        return;
    }
    double price = nodes_price(nodes);
    double traffic = nodes_traffic_price(nodes);
    printf("cluster '%s': %zu %s node%s%s%s\n\n", cluster->name, nodes.count,
           nodes_provider_names(pool, nodes), text_plural(nodes.count),
           price > 0 ? pool_printf(pool, ", $%.3f an hour", price) : "",
           traffic >= 0.0005 ? pool_printf(pool, " and $%.3f for traffic", traffic) : "");
    print_nodes(pool, nodes);
    print_hardware(pool, nodes);
    fputs(jobs.count ? "\n" : "", stdout);
    print_jobs(stdout, jobs);
    for (size_t i = 0; i < nodes.count; i++)
        if (nodes.items[i]->status && *nodes.items[i]->status->gpu_error)
            say_warning("%s: %s", node_name(pool, nodes.items[i]),
                        nodes.items[i]->status->gpu_error);
    warn_of_silent_nodes(nodes);
}

static void warn_of_dear_traffic(struct nodes nodes)
{
    AUTO(pool_free) struct pool pool = {0};
    for (size_t i = 0; i < nodes.count; i++) {
        const struct node *node = nodes.items[i];
        if (node_traffic_price(node) > node->machine.price_per_hour)
            say_warning("%s: traffic costs more than the rent: $%.3f an hour against $%.3f",
                        node_name(&pool, node), node_traffic_price(node),
                        node->machine.price_per_hour);
    }
}

static void mention_the_rest(const struct cluster *cluster)
{
    size_t others = 0;
    double price = 0;
    for (size_t i = 0; i < cluster->listing.count; i++) {
        const struct machine *machine = &cluster->listing.items[i];
        if (!machine->provider->bills || cluster_find(cluster, machine->id))
            continue;
        others++;
        price += machine->price_per_hour;
    }
    if (others)
        say("the account has %zu other instance%s, billing $%.3f an hour; see `dtrain status "
            "--all`",
            others, text_plural(others), price);
}

static int show_one(const struct args *args, struct dt_err *err)
{
    AUTO(cluster_close) struct cluster cluster = {.bears_outages = true};
    if (open_cluster(args, TO_USE, &cluster, err) < 0 || cluster_list(&cluster, ONLY_LOOK, err) < 0)
        return -1;
    /* A person can do with a part, under an error. A program might take it for the whole. */
    if ((args->settings.json || !cluster.nodes.count) && cluster_outage(&cluster, err) < 0)
        return -1;
    nodes_hurry(cluster.nodes);
    nodes_survey(cluster.nodes, true);
    struct cluster_jobs jobs = jobs_gather(&cluster.pool, cluster.nodes);
    jobs_count_spending(jobs);
    if (args->settings.json) {
        AUTO(json_free) cJSON *json = nodes_to_json(cluster.name, cluster.nodes, jobs);
        json_print(json);
    } else {
        fputs(args->watch && is_terminal(stdout) ? "\033[H\033[J" : "", stdout);
        print_cluster(&cluster, jobs);
    }
    warn_of_dear_traffic(cluster.nodes);
    rental_end_warn(cluster.nodes, 0);
    mention_the_rest(&cluster);
    return cluster_outage(&cluster, err) < 0 ? dt_wrap(err, "there may be more nodes") : 0;
}

static int show_all(const struct args *args, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct census census = {0};
    int result = census_take(&pool, args->settings.provider, &census, err);
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    cJSON *clusters = cJSON_AddArrayToObject(json, "clusters");
    struct table table = table_new(&pool, "CLUSTER|PROVIDER|NODES|$/HOUR");
    for (const struct tally *tally = census.items; tally < census.items + census.count; tally++) {
        cJSON *entry = json_add_object(clusters, NULL);
        json_add_text(entry, "cluster", tally->cluster);
        json_add_text(entry, "provider", tally->provider->name);
        json_add_number(entry, "nodes", (double)tally->ids.count);
        json_add_number(entry, "price_per_hour", tally->price_per_hour);
        table_add(&table, "%s", tally->cluster ? tally->cluster : "(not dtrain's)");
        table_add(&table, "%s", tally->provider->name);
        table_add(&table, "%zu", tally->ids.count);
        table_add(&table, "%s", figure(&pool, tally->price_per_hour, 3, ""));
    }
    if (args->settings.json && result == 0)
        json_print(json);
    else if (census.count && !args->settings.json)
        table_print(&table);
    else if (result == 0)
        puts("there are no clusters");
    return result;
}

static int show(struct args *args, struct platform *platform, struct dt_err *err)
{
    for (;; clock_sleep(WATCH_INTERVAL_MS)) {
        int result = args->all  ? show_all(args, err)
                     : platform ? platform_status(args, platform, err)
                                : show_one(args, err);
        if (!args->watch || (result < 0 && !dt_err_is_transient(err)) || fflush(stdout) != 0)
            return result;
        if (result < 0)
            say_error(err);
    }
}

static int status(struct args *args, struct dt_err *err)
{
    return show(args, NULL, err);
}

static const struct option_spec flags[] = {
    {"watch", 'w', OPTION_SWITCH, ARG(watch), NULL, "show it again every few seconds"},
    {"all", 0, OPTION_SWITCH, ARG(all), NULL, "list every cluster and its cost an hour"},
    {0},
};

const struct command status_command = {
    .name = "status",
    .operands = "",
    .summary = "show the nodes, their GPUs and the job",
    .example = "dtrain status --watch",
    .settings = {.names = "json job"},
    .flags = {flags},
    .run = status,
    .at_platform = show,
};
