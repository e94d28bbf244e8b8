#include "coordinator/status/hardware.h"

#include <math.h>

#include "common/units.h"
#include "coordinator/cluster/traffic.h"
#include "coordinator/ui/table.h"

static const char *in_gib(struct pool *pool, double used_mib, double total_mib)
{
    if (!isfinite(total_mib))
        return "-";
    return pool_printf(pool, "%s/%.0f GiB", figure(pool, used_mib / 1024, 1, ""), total_mib / 1024);
}

static const char *bytes(struct pool *pool, double amount)
{
    return amount >= 0 && amount < 1e18 ? pool_string(pool, format_size((uint64_t)amount).text)
                                        : "-";
}

static void print_unless_empty(const struct table *table)
{
    if (table->cells.count == table->columns)
        return;
    putchar('\n');
    table_print(table);
}

static void print_gpus(struct pool *pool, struct nodes nodes)
{
    struct table table = table_new(pool, "NODE|GPU|NAME|MEMORY|LOAD|TEMP|POWER|HEALTH");
    for (size_t i = 0; i < nodes.count; i++) {
        const Dt__NodeStatus *status = nodes.items[i]->status;
        for (size_t g = 0; status && g < status->n_gpus; g++) {
            const Dt__Gpu *gpu = status->gpus[g];
            table_add(&table, "%u", nodes.items[i]->machine.index);
            table_add(&table, "%u", gpu->index);
            table_add(&table, "%s", *gpu->name ? gpu->name : "-");
            table_add(&table, "%s", in_gib(pool, gpu->memory_used_mib, gpu->memory_total_mib));
            table_add(&table, "%s", figure(pool, gpu->utilization, 0, "%"));
            table_add(&table, "%s", figure(pool, gpu->temperature_c, 0, " C"));
            table_add(&table, "%s", figure(pool, gpu->power_w, 0, " W"));
            table_add(&table, "%s%s%s", gpu->health, *gpu->problem ? ": " : "", gpu->problem);
        }
    }
    print_unless_empty(&table);
}

static void print_hosts(struct pool *pool, struct nodes nodes)
{
    struct table table =
        table_new(pool, "NODE|CPU|MEMORY|DISK FREE|NET IN/S|NET OUT/S|IN|OUT|TRAFFIC $/HOUR");
    for (size_t i = 0; i < nodes.count; i++) {
        const Dt__Host *host = nodes.items[i]->status ? nodes.items[i]->status->host : NULL;
        if (!host)
            continue;
        table_add(&table, "%u", nodes.items[i]->machine.index);
        table_add(&table, "%s of %u", figure(pool, host->cpu_percent, 0, "%"), host->cpus);
        table_add(&table, "%s", in_gib(pool, host->memory_used_mib, host->memory_total_mib));
        table_add(&table, "%s", bytes(pool, host->disk_free_mib * MIB));
        table_add(&table, "%s", bytes(pool, host->received_bytes_per_s));
        table_add(&table, "%s", bytes(pool, host->sent_bytes_per_s));
        table_add(&table, "%s", bytes(pool, host->traffic ? host->traffic->received_bytes : NAN));
        table_add(&table, "%s", bytes(pool, host->traffic ? host->traffic->sent_bytes : NAN));
        table_add(&table, "%s", figure(pool, node_traffic_price(nodes.items[i]), 3, ""));
    }
    print_unless_empty(&table);
}

void print_hardware(struct pool *pool, struct nodes nodes)
{
    print_gpus(pool, nodes);
    print_hosts(pool, nodes);
}
