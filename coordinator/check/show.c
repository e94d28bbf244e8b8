/* A check's outcome, for people and as JSON. */
#include "coordinator/check/check.h"

#include <math.h>

#include "common/text.h"
#include "coordinator/base/json.h"
#include "coordinator/ui/table.h"

const char *check_rate(struct pool *pool, double bytes_per_s)
{
    double megabits = bytes_per_s * 8 / 1e6;
    return megabits >= 1000 ? figure(pool, megabits / 1000, 1, " Gbit/s")
                            : figure(pool, megabits, megabits < 10, " Mbit/s");
}

static const char *verdict(const struct check *check, const struct node *node)
{
    const char *word = "ok";
    for (const struct concern *at = check->concerns; at < check->concerns + check->concern_count;
         at++) {
        if (at->node == node && at->severity == SEVERITY_BAD)
            return "bad";
        if (at->node == node)
            word = "warning";
    }
    return word;
}

static const char *route_name(const Dt__LinkResult *link)
{
    static const char *const names[] = {"none", "direct", "callback", "relay"};
    return names[(size_t)link->route < COUNT_OF(names) ? link->route : 0];
}

static const char *network_name(const struct check *check)
{
    if (check->count < 2)
        return NULL;
    return !check->mesh ? "plain" : check->party->mesh_in_clear ? "mesh-unencrypted" : "mesh";
}

static uint32_t index_at(const struct check *check, size_t position)
{
    return check->nodes[position].node->machine.index;
}

static double narrowest_pcie(const Dt__CheckResult *machine)
{
    double width = NAN;
    for (size_t i = 0; i < machine->n_gpus; i++)
        if (machine->gpus[i]->pcie_width)
            width = fmin(width, machine->gpus[i]->pcie_width);
    return width;
}

static void print_nodes(const struct check *check)
{
    struct pool *pool = check->pool;
    struct table table = table_new(pool, "NODE|GPUS|PCIE|DISK FREE|DISK WRITE|SHM FREE|RESULT");
    for (size_t i = 0; i < check->count; i++) {
        const Dt__CheckResult *machine = check->nodes[i].machine;
        if (!machine)
            continue;
        double width = narrowest_pcie(machine);
        table_add(&table, "%u", index_at(check, i));
        if (machine->n_gpus)
            table_add(&table, "%zux %s", machine->n_gpus, machine->gpus[0]->name);
        else
            table_add(&table, "none");
        table_add(&table, "%s%s", isnan(width) ? "" : "x", figure(pool, width, 0, ""));
        table_add(&table, "%s", figure(pool, machine->disk_free_mib / 1024, 1, " GiB"));
        table_add(&table, "%s", figure(pool, machine->disk_bytes_per_s / 1e6, 0, " MB/s"));
        table_add(&table, "%s", figure(pool, machine->shm_mib / 1024, 1, " GiB"));
        table_add(&table, "%s", verdict(check, check->nodes[i].node));
    }
    table_print(&table);
}

static void print_links(const struct check *check)
{
    struct pool *pool = check->pool;
    struct table table = table_new(pool, "FROM|TO|ROUTE|ROUND TRIP|BANDWIDTH");
    for (size_t i = 0; i < check->count; i++) {
        for (size_t k = 0; k < check->nodes[i].link_count; k++) {
            const Dt__LinkResult *link = check->nodes[i].links[k];
            table_add(&table, "%u", index_at(check, i));
            table_add(&table, "%u", index_at(check, link->peer));
            if (link->route == DT__ROUTE__ROUTE_RELAY)
                table_add(&table, "through node %u", index_at(check, link->relay));
            else
                table_add(&table, "%s", route_name(link));
            table_add(&table, "%s", figure(pool, link->round_trip_ms, 1, " ms"));
            table_add(&table, "%s", check_rate(pool, link->bytes_per_s));
        }
    }
    putchar('\n');
    table_print(&table);
}

struct nccl_summary {
    const char *version, *library;
    uint32_t joined, passed;
};

static struct nccl_summary summarise_nccl(const struct check *check)
{
    struct nccl_summary summary = {0};
    for (const struct node_check *node = check->nodes; node < check->nodes + check->count; node++) {
        if (!summary.version && node->gpus && *node->gpus->nccl_version) {
            summary.version = node->gpus->nccl_version;
            summary.library = node->gpus->nccl_library;
        }
        summary.joined += node->all_reduce ? node->all_reduce->ranks_joined : 0;
        if (node->all_reduce && !*node->all_reduce->problem)
            summary.passed += (uint32_t)node->machine->n_gpus;
    }
    return summary;
}

static void print_nccl(const struct check *check)
{
    if (check->no_all_reduce) {
        printf("NCCL: no all-reduce was run, as %s\n", check->no_all_reduce);
        return;
    }
    struct nccl_summary nccl = summarise_nccl(check);
    printf("NCCL %s: ", text_printable(check->pool, nccl.version ? nccl.version : ""));
    if (nccl.passed != check->ranks)
        printf("the all-reduce failed; %u of %u ranks had joined\n", nccl.joined, check->ranks);
    else if (check->ranks == 1)
        puts("the all-reduce is correct on the one GPU");
    else
        printf("the all-reduce is correct on %u GPUs, at a bus bandwidth of %s\n", check->ranks,
               check_rate(check->pool, check_bus_bytes_per_s(check)));
}

static void print_estimate(const struct check *check, const struct estimate *estimate)
{
    struct pool *pool = check->pool;
    if (check->count == 1) {
        puts("gradients: on one node, none cross the network");
        return;
    }
    printf("gradients: each node sends and receives %.0f MB a step", estimate->bytes_each / 1e6);
    if (estimate->seconds > 0)
        printf(", which takes %.*f s", estimate->seconds < 1 ? 2 : 1, estimate->seconds);
    if (estimate->dollars > 0)
        printf(" and costs $%.4f, or %s for 1,000 steps", estimate->dollars,
               pool_printf(pool, "$%.2f", estimate->dollars * 1000));
    putchar('\n');
}

void check_say_concerns(const struct check *check, FILE *out)
{
    struct pool *pool = check->pool;
    for (const struct concern *at = check->concerns; at < check->concerns + check->concern_count;
         at++)
        fprintf(out, "%s: %s%s%s\n", at->severity == SEVERITY_BAD ? "bad" : "warning",
                at->node ? text_printable(pool, node_name(pool, at->node)) : "",
                at->node ? ": " : "", text_printable(pool, at->text));
}

void check_print(const struct check *check, const struct estimate *estimate)
{
    print_nodes(check);
    if (check->count > 1)
        print_links(check);
    putchar('\n');
    if (network_name(check))
        printf("network: %s%s%s\n", check->mesh ? "the mesh" : "plain",
               check->mesh && check->blocked ? ", because " : "",
               check->mesh && check->blocked ? text_printable(check->pool, check->blocked) : "");
    print_nccl(check);
    if (estimate)
        print_estimate(check, estimate);
    fputs(check->concern_count ? "\n" : "\nall is well\n", stdout);
    check_say_concerns(check, stdout);
}

static void add_node(const struct check *check, size_t position, cJSON *nodes, cJSON *links)
{
    const struct node_check *node = &check->nodes[position];
    const Dt__CheckResult *machine = node->machine;
    cJSON *json = json_add_object(nodes, NULL);
    json_add_number(json, "index", index_at(check, position));
    json_add_text(json, "result", verdict(check, node->node));
    json_add_number(json, "gpus", machine ? (double)machine->n_gpus : NAN);
    json_add_number(json, "pcie_width", machine ? narrowest_pcie(machine) : NAN);
    json_add_number(json, "disk_free_mib", machine ? round(machine->disk_free_mib) : NAN);
    json_add_number(json, "disk_bytes_per_s", machine ? round(machine->disk_bytes_per_s) : NAN);
    json_add_number(json, "shm_free_mib", machine ? round(machine->shm_mib) : NAN);
    for (size_t i = 0; i < node->link_count; i++) {
        const Dt__LinkResult *link = node->links[i];
        bool relayed = link->route == DT__ROUTE__ROUTE_RELAY;
        json = json_add_object(links, NULL);
        json_add_number(json, "from", index_at(check, position));
        json_add_number(json, "to", index_at(check, link->peer));
        json_add_text(json, "route", route_name(link));
        json_add_number(json, "relay", relayed ? (double)index_at(check, link->relay) : NAN);
        json_add_number(json, "round_trip_ms", link->round_trip_ms);
        json_add_number(json, "bytes_per_s", round(link->bytes_per_s));
    }
}

static void add_nccl(const struct check *check, cJSON *parent)
{
    struct nccl_summary nccl = summarise_nccl(check);
    cJSON *json = json_add_object(parent, "nccl");
    json_add_text(json, "result",
                  check->no_all_reduce          ? "not-run"
                  : nccl.passed == check->ranks ? "ok"
                                                : "failed");
    json_add_text(json, "not_run_because", check->no_all_reduce);
    json_add_text(json, "version", nccl.version);
    json_add_text(json, "library", nccl.library);
    json_add_number(json, "ranks", check->ranks);
    json_add_number(json, "ranks_joined", nccl.joined);
    json_add_number(json, "bus_bytes_per_s", round(check_bus_bytes_per_s(check)));
}

void check_print_json(const struct check *check, const struct estimate *estimate)
{
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    cJSON_AddBoolToObject(json, "passed", check_passed(check));
    json_add_text(json, "network", network_name(check));
    cJSON *nodes = cJSON_AddArrayToObject(json, "nodes");
    cJSON *links = cJSON_AddArrayToObject(json, "links");
    for (size_t i = 0; i < check->count; i++)
        add_node(check, i, nodes, links);
    add_nccl(check, json);
    cJSON *findings = cJSON_AddArrayToObject(json, "findings");
    for (const struct concern *at = check->concerns; at < check->concerns + check->concern_count;
         at++) {
        cJSON *entry = json_add_object(findings, NULL);
        json_add_number(entry, "node", at->node ? (double)at->node->machine.index : NAN);
        json_add_text(entry, "level", at->severity == SEVERITY_BAD ? "bad" : "warning");
        json_add_text(entry, "text", at->text);
    }
    if (estimate) {
        cJSON *step = json_add_object(json, "step");
        json_add_number(step, "params", estimate->parameters);
        json_add_number(step, "bytes_per_node", round(estimate->bytes_each));
        json_add_number(step, "seconds", estimate->seconds);
        json_add_number(step, "dollars", estimate->dollars);
    } else {
        cJSON_AddNullToObject(json, "step");
    }
    json_print(json);
}
