#include "agent/gpu/smi.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "common/units.h"

enum {
    GPU_LIMIT = 64
};

/* The name comes last because it may hold a comma. */
enum field {
    INDEX,
    UUID,
    MEMORY_TOTAL,
    MEMORY_USED,
    UTILIZATION,
    TEMPERATURE,
    POWER,
    POWER_LIMIT,
    EVENT_REASONS,
    THROTTLE_REASONS,
    ECC_ERRORS,
    REMAP_PENDING,
    REMAP_FAILED,
    RETIRE_PENDING,
    RECOVERY_ACTION,
    PCIE_WIDTH,
    PCIE_FULL_WIDTH,
    MEMORY_UTILIZATION,
    NAME,
    FIELD_COUNT
};

static const char *const field_names[FIELD_COUNT] = {
    "index",
    "uuid",
    "memory.total",
    "memory.used",
    "utilization.gpu",
    "temperature.gpu",
    "power.draw",
    "enforced.power.limit",
    "clocks_event_reasons.active",
    "clocks_throttle_reasons.active",
    "ecc.errors.uncorrected.volatile.total",
    "remapped_rows.pending",
    "remapped_rows.failure",
    "retired_pages.pending",
    "gpu_recovery_action",
    "pcie.link.width.current",
    "pcie.link.width.max",
    "utilization.memory",
    "name",
};

#define BIT(field) (1U << (field))
#define ESSENTIAL_FIELDS (BIT(INDEX) | BIT(UUID) | BIT(MEMORY_TOTAL) | BIT(MEMORY_USED) | BIT(NAME))

char *smi_query_argument(struct pool *pool, uint32_t fields)
{
    struct strings names = {0};
    for (size_t i = 0; i < FIELD_COUNT; i++)
        if (fields & BIT(i))
            strings_add(pool, &names, field_names[i]);
    return pool_printf(pool, "--query-gpu=%s", strings_join(pool, &names, ","));
}

uint32_t smi_fewer_fields(uint32_t fields, const char *output)
{
    AUTO(pool_free) struct pool pool = {0};
    if (!text_contains_any_case(output, "valid field"))
        return fields;
    for (size_t i = 0; i < FIELD_COUNT; i++)
        if (fields & BIT(i) & ~ESSENTIAL_FIELDS &&
            strstr(output, pool_printf(&pool, "\"%s\"", field_names[i])))
            return fields & ~BIT(i);
    return ESSENTIAL_FIELDS;
}

Dt__Gpu *gpu_new(struct pool *pool)
{
    Dt__Gpu *gpu = NEW_MESSAGE(pool, gpu);
    gpu->memory_total_mib = gpu->memory_used_mib = gpu->utilization = gpu->temperature_c = NAN;
    gpu->power_w = gpu->power_limit_w = gpu->ecc_errors = gpu->memory_utilization = NAN;
    gpu->health = "unknown";
    return gpu;
}

/* "[N/A]" and its many cousins, and what no GPU could measure, are unknown and never zero. */
static double number(const char *text, double most)
{
    double value;
    return parse_decimal(text, &value) && value <= most ? value : NAN;
}

static void read_throttling(struct pool *pool, Dt__Gpu *gpu, char *const *values)
{
    /* The other reasons, such as idling or the power cap, are ordinary. */
    static const struct {
        uint64_t bits;
        char *name;
    } reasons[] = {{0x8, "hardware slowdown"}, {0x60, "too hot"}, {0x80, "power brake"}};
    uint64_t active = 0;
    for (size_t field = EVENT_REASONS; field <= THROTTLE_REASONS; field++)
        if (text_after(values[field], "0x"))
            active |= strtoull(values[field], NULL, 16);
    for (size_t i = 0; i < COUNT_OF(reasons); i++)
        if (active & reasons[i].bits)
            POOL_APPEND(pool, gpu->throttling, gpu->n_throttling, reasons[i].name);
}

static bool says_yes(const char *value)
{
    return text_equal(value, "Yes") || text_equal(value, "1");
}

static char *fatal_problem(struct pool *pool, char *const *values)
{
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        if (strstr(values[i], "GPU is lost"))
            return "the GPU is lost";
        if (strstr(values[i], "GPU requires reset"))
            return "the GPU needs a reset";
    }
    if (says_yes(values[REMAP_FAILED]))
        return "bad memory could not be remapped";
    const char *action = values[RECOVERY_ACTION];
    if (strstr(action, "Reset") || strstr(action, "Reboot") || strstr(action, "Drain"))
        return pool_printf(pool, "the driver asks for: %s", action);
    return NULL;
}

static void judge(struct pool *pool, Dt__Gpu *gpu, char *const *values)
{
    char *fatal = fatal_problem(pool, values);
    if (fatal) {
        gpu->health = "failed";
        gpu->problem = fatal;
    } else if (gpu->ecc_errors > 0) {
        gpu->health = "degraded";
        gpu->problem = pool_printf(pool, "%.0f uncorrected ECC errors", gpu->ecc_errors);
    } else if (says_yes(values[REMAP_PENDING]) || says_yes(values[RETIRE_PENDING])) {
        gpu->health = "degraded";
        gpu->problem = "bad memory is waiting to be retired";
    } else if (gpu->n_throttling) {
        gpu->health = "throttled";
        gpu->problem =
            strings_join(pool, &(struct strings){gpu->throttling, gpu->n_throttling}, ", ");
    } else if (!isnan(gpu->memory_total_mib) || !isnan(gpu->temperature_c)) {
        gpu->health = "ok";
    }
}

static Dt__Gpu *parse_row(struct pool *pool, uint32_t fields, char *rest)
{
    char *values[FIELD_COUNT];
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        values[i] = "";
        if (fields & BIT(i) && !rest)
            return NULL;
        if (fields & BIT(i))
            values[i] = text_trim(i == NAME ? rest : text_split(&rest, ','));
    }
    int64_t index;
    if (!parse_count(values[INDEX], &index) || index > UINT16_MAX)
        return NULL;
    Dt__Gpu *gpu = gpu_new(pool);
    gpu->index = (uint32_t)index;
    gpu->uuid = values[UUID];
    gpu->name = values[NAME][0] == '[' ? "" : values[NAME];
    gpu->memory_total_mib = number(values[MEMORY_TOTAL], 1e8);
    gpu->memory_used_mib = number(values[MEMORY_USED], 1e8);
    gpu->utilization = number(values[UTILIZATION], 100);
    gpu->memory_utilization = number(values[MEMORY_UTILIZATION], 100);
    gpu->temperature_c = number(values[TEMPERATURE], 200);
    gpu->power_w = number(values[POWER], 1e4);
    gpu->power_limit_w = number(values[POWER_LIMIT], 1e4);
    gpu->ecc_errors = number(values[ECC_ERRORS], 1e15);
    gpu->pcie_width = (uint32_t)fmax(number(values[PCIE_WIDTH], 64), 0);
    gpu->pcie_full_width = (uint32_t)fmax(number(values[PCIE_FULL_WIDTH], 64), 0);
    read_throttling(pool, gpu, values);
    judge(pool, gpu, values);
    return gpu;
}

struct gpu_list smi_parse(struct pool *pool, uint32_t fields, const char *output)
{
    struct gpu_list list = {0};
    char *rest = pool_string(pool, output);
    for (char *line; (line = text_split(&rest, '\n')) && list.count < GPU_LIMIT;) {
        line = text_trim(line);
        Dt__Gpu *gpu = parse_row(pool, fields, pool_copy(pool, line, strnlen(line, KIB)));
        if (gpu)
            POOL_APPEND(pool, list.gpus, list.count, gpu);
        else if (*line && !list.error)
            list.error = pool_printf(pool, "nvidia-smi says: %.200s", line);
    }
    return list;
}
