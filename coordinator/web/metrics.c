#include "coordinator/web/metrics.h"

#include <math.h>

#include "common/text.h"

struct gauge {
    const char *name, *help;
    const char *within, *key; /* the first may be NULL */
    double scale;
};

static const struct gauge of_job[] = {
    {"job_attempt", "The attempt, from 1.", NULL, "attempt", 1},
    {"job_restarts", "Restarts that failures have used.", NULL, "restarts", 1},
    {"job_step", "The latest step that the script has printed.", "progress", "step", 1},
    {"job_planned_steps", "The step at which it will end.", "progress", "total_steps", 1},
    {"job_loss", "The latest loss that the script has printed.", "progress", "loss", 1},
    {"job_steps_per_second", "Over the last minute or two.", "progress", "steps_per_s", 1},
    {"job_remaining_seconds", "At that rate.", "progress", "seconds_left", 1},
    {"job_checkpoint_age_seconds", "Since the last commit.", NULL, "checkpoint_age_s", 1},
    {"job_network_wait_ratio", "The share of time spent waiting.", NULL, "network_wait_share", 1},
    {"job_round", "Of --low-traffic.", "low_traffic", "round", 1},
    {"job_drift_ratio", "How far its replicas move apart in a round.", "low_traffic", "drift", 1},
    {"job_spent_dollars", "On rent, disk and traffic.", "cost", "spent", 1},
    {"job_budget_dollars", "The most that it may spend.", "cost", "budget", 1},
    {"job_projected_dollars", "What it will have spent at its end.", "cost", "projected", 1},
};

static const struct gauge of_node[] = {
    {"node_cpu_ratio", "How busy its processors are.", "host", "cpu_percent", 0.01},
    {"node_memory_used_bytes", "Of the host's memory.", "host", "memory_used_mib", MIB},
    {"node_disk_free_bytes", "In the workspace.", "host", "disk_free_mib", MIB},
    {"node_receive_bytes_per_second", "From the network.", "host", "received_bytes_per_s", 1},
    {"node_transmit_bytes_per_second", "To the network.", "host", "sent_bytes_per_s", 1},
};

static const struct gauge of_gpu[] = {
    {"gpu_utilization_ratio", "How busy it is.", NULL, "utilization", 0.01},
    {"gpu_memory_used_bytes", "Of its memory.", NULL, "memory_used_mib", MIB},
    {"gpu_memory_size_bytes", "All of its memory.", NULL, "memory_total_mib", MIB},
    {"gpu_temperature_celsius", "Of its core.", NULL, "temperature_c", 1},
    {"gpu_power_watts", "What it draws.", NULL, "power_w", 1},
};

/* What a family of gauges is read from. */
struct subject {
    const cJSON *json;
    const char *labels;
};

struct subjects {
    struct subject *items;
    size_t count;
};

/* The value is printable already. */
static char *with_label(struct pool *pool, const char *labels, const char *name, const char *value)
{
    AUTO(buf_free) struct buf text = {0};
    for (; *value; value++)
        buf_printf(&text, "%s%c", *value == '"' || *value == '\\' ? "\\" : "", *value);
    return pool_printf(pool, "%s%s%s=\"%s\"", labels, *labels ? "," : "", name, buf_text(&text));
}

static void describe(struct buf *out, const char *name, const char *help)
{
    buf_printf(out, "# HELP dtrain_%s %s\n# TYPE dtrain_%s gauge\n", name, help, name);
}

static void add_value(struct buf *out, const char *name, const char *labels, double value)
{
    if (isfinite(value))
        buf_printf(out, "dtrain_%s{%s} %.12g\n", name, labels, value);
}

static void add_gauges(struct buf *out, const struct gauge *gauges, size_t count,
                       struct subjects subjects)
{
    for (const struct gauge *gauge = gauges; gauge < gauges + count; gauge++) {
        describe(out, gauge->name, gauge->help);
        for (size_t i = 0; i < subjects.count; i++) {
            const cJSON *json = subjects.items[i].json;
            double value =
                json_number(gauge->within ? json_get(json, gauge->within) : json, gauge->key, NAN);
            add_value(out, gauge->name, subjects.items[i].labels, value * gauge->scale);
        }
    }
}

static void add_job(struct buf *out, struct pool *pool, const cJSON *job, const char *labels)
{
    const cJSON *progress = json_get(job, "progress"), *metric;
    labels = with_label(pool, labels, "job_id", json_text(job, "id", ""));
    describe(out, "job_state", "1 for the state that it is in.");
    add_value(out, "job_state", with_label(pool, labels, "state", json_text(job, "state", "")), 1);
    add_gauges(out, of_job, COUNT_OF(of_job), (struct subjects){&(struct subject){job, labels}, 1});
    describe(out, "job_diverged", "1 while the loss is NaN or infinite.");
    add_value(out, "job_diverged", labels, cJSON_IsTrue(json_get(progress, "diverged")));
    describe(out, "job_metric", "What --metric has picked out.");
    cJSON_ArrayForEach (metric, json_get(progress, "metrics"))
        add_value(out, "job_metric", with_label(pool, labels, "name", metric->string),
                  cJSON_GetNumberValue(metric));
}

static char *number_as_text(struct pool *pool, const cJSON *object)
{
    return pool_printf(pool, "%.0f", json_number(object, "index", 0));
}

void metrics_write(struct buf *out, const cJSON *view)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *cluster = with_label(&pool, "", "cluster", json_text(view, "cluster", ""));
    struct subjects nodes = {0}, gpus = {0};
    const cJSON *node, *gpu;
    if (cJSON_IsObject(json_get(view, "job")))
        add_job(out, &pool, json_get(view, "job"), cluster);
    describe(out, "node_up", "1 while its agent answers.");
    cJSON_ArrayForEach (node, json_get(view, "nodes")) {
        const char *state = json_text(node, "state", "");
        if (text_equal(state, "connecting"))
            continue;
        const char *labels =
            with_label(&pool, with_label(&pool, cluster, "node", number_as_text(&pool, node)),
                       "machine", json_text(node, "id", ""));
        bool is_up = text_equal(state, "ready") && !cJSON_IsNumber(json_get(node, "stale_s"));
        add_value(out, "node_up", labels, is_up);
        if (!is_up)
            continue;
        POOL_APPEND(&pool, nodes.items, nodes.count, ((struct subject){node, labels}));
        cJSON_ArrayForEach (gpu, json_get(node, "gpus")) {
            const char *own =
                with_label(&pool, with_label(&pool, labels, "gpu", number_as_text(&pool, gpu)),
                           "model", json_text(gpu, "name", ""));
            POOL_APPEND(&pool, gpus.items, gpus.count, ((struct subject){gpu, own}));
        }
    }
    add_gauges(out, of_node, COUNT_OF(of_node), nodes);
    add_gauges(out, of_gpu, COUNT_OF(of_gpu), gpus);
    describe(out, "gpu_health", "1 for the health that it is in.");
    for (size_t i = 0; i < gpus.count; i++)
        add_value(out, "gpu_health",
                  with_label(&pool, gpus.items[i].labels, "health",
                             json_text(gpus.items[i].json, "health", "unknown")),
                  1);
}
