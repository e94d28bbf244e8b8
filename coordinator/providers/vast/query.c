#include "coordinator/providers/vast/query.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/env.h"
#include "common/text.h"
#include "common/units.h"

#define QUERY_LIMIT (4 * KIB)
#define SPACES " \t\r\n"

static const char number_fields[] =
    "ask_contract_id bw_nvlink cluster_id compute_cap cpu_cores cpu_cores_effective cpu_ghz "
    "cpu_ram cuda_max_good "
    "direct_port_count disk_bw disk_space dlperf dlperf_per_dphtotal dph_total duration "
    "flops_per_dphtotal gpu_frac gpu_max_power gpu_max_temp gpu_mem_bw gpu_ram gpu_total_ram "
    "host_id inet_down inet_down_cost inet_up inet_up_cost machine_id min_bid num_gpus pci_gen "
    "pcie_bw reliability reliability2 storage_cost total_flops";
static const char other_fields[] =
    "cpu_arch datacenter driver_version external geolocation gpu_arch gpu_display_active gpu_name "
    "has_avx mobo_name rentable rented static_ip ubuntu_version verification verified vms_enabled";

static const char *const aliases[][2] = {
    {"id", "ask_contract_id"}, /* the same number, but a filter on "id" finds nothing */
    {"dph", "dph_total"},
    {"cuda_vers", "cuda_max_good"},
    {"dlperf_usd", "dlperf_per_dphtotal"},
    {"flops_usd", "flops_per_dphtotal"},
    {"display_active", "gpu_display_active"},
};

/* Longer spellings first. */
static const char *const operators[][2] = {
    {">=", "gte"},     {"<=", "lte"},    {"==", "eq"},        {"!=", "neq"},      {">", "gt"},
    {"<", "lt"},       {"=", "eq"},      {"not in", "notin"}, {"notin", "notin"}, {"nin", "notin"},
    {"not eq", "neq"}, {"noteq", "neq"}, {"neq", "neq"},      {"gte", "gte"},     {"lte", "lte"},
    {"gt", "gt"},      {"lt", "lt"},     {"eq", "eq"},        {"in", "in"},
};

void query_set(cJSON *filters, const char *field, const char *op, cJSON *value)
{
    cJSON *conditions = json_get(filters, field);
    if (!conditions)
        conditions = json_add_object(filters, field);
    cJSON_DeleteItemFromObjectCaseSensitive(conditions, op);
    cJSON_AddItemToObject(conditions, op, value);
}

static bool is_listed(struct pool *pool, const char *list, struct nearest *nearest)
{
    char *rest = pool_string(pool, list);
    for (const char *name; (name = text_split(&rest, ' '));) {
        if (text_equal(name, nearest->typed))
            return true;
        nearest_offer(nearest, name);
    }
    return false;
}

/* "535.86.05" as 535086005. */
static double driver_number(const char *text)
{
    double number = 0;
    for (int part = 0; part < 3; part++) {
        char *end;
        number = number * 1000 + (double)strtoul(text, &end, 10);
        text = *end == '.' ? end + 1 : end;
    }
    return *text ? NAN : number;
}

/* Memory is typed in GB and durations in days, as for the official CLI. */
static double unit_of(const char *field)
{
    return text_ends_with(field, "_ram") ? 1000 : text_equal(field, "duration") ? 86400 : 1;
}

struct term {
    const char *field, *op;
    bool numeric;
};

static cJSON *parse_value(const struct term *term, char *text, struct dt_err *err)
{
    text = text_trim(text);
    size_t length = strlen(text);
    if (length >= 2 && strchr("\"'", *text) && text[length - 1] == *text) {
        text[length - 1] = '\0';
        text++;
    }
    if (text_equal(text, "None") || text_equal(text, "null"))
        return cJSON_CreateNull();
    double number = NAN;
    if (term->numeric && parse_decimal(text, &number))
        return cJSON_CreateNumber(number * unit_of(term->field));
    if (text_equal(term->field, "driver_version") && !isnan(number = driver_number(text)))
        return cJSON_CreateNumber(number);
    if (term->numeric || !*text) {
        dt_err_set(err, DT_EUSAGE, NULL, "%s needs a %s, not '%s'", term->field,
                   term->numeric ? "number" : "value", text);
        return NULL;
    }
    if (!strcasecmp(text, "true") || !strcasecmp(text, "false"))
        return cJSON_CreateBool(!strcasecmp(text, "true"));
    for (char *underscore; (underscore = strchr(text, '_'));)
        *underscore = ' ';
    return cJSON_CreateString(text);
}

static cJSON *parse_list(const struct term *term, char *text, struct dt_err *err)
{
    cJSON *list = cJSON_CreateArray();
    if (*text == '[') {
        text[strlen(text) - 1] = '\0';
        text++;
    }
    for (char *item; list && (item = text_split(&text, ','));)
        if (*text_trim(item) && !cJSON_AddItemToArray(list, parse_value(term, item, err)))
            json_free(&list);
    return list;
}

static const char *parse_field(struct pool *pool, const char *at, struct term *term,
                               struct dt_err *err)
{
    size_t length = env_name_length(at);
    term->field = pool_copy(pool, at, length);
    for (size_t i = 0; i < COUNT_OF(aliases); i++)
        if (text_equal(term->field, aliases[i][0]))
            term->field = aliases[i][1];
    struct nearest nearest = {.typed = term->field};
    term->numeric = is_listed(pool, number_fields, &nearest);
    if (term->numeric || is_listed(pool, other_fields, &nearest))
        return at + length;
    dt_err_set(err, DT_EUSAGE, nearest.best, "'%.*s' is not a field that vast.ai can search by",
               (int)(length ? length : strcspn(at, SPACES)), at);
    return NULL;
}

/* Returns what follows the term, or NULL. */
static const char *parse_term(struct pool *pool, const char *at, cJSON *filters, struct dt_err *err)
{
    struct term term = {0};
    if (!(at = parse_field(pool, at, &term, err)))
        return NULL;
    at += strspn(at, SPACES);
    for (size_t i = 0; i < COUNT_OF(operators) && !term.op; i++) {
        const char *rest = text_after(at, operators[i][0]);
        if (rest && (!env_name_length(at) || strchr(SPACES "[", *rest))) {
            term.op = operators[i][1];
            at = rest + strspn(rest, SPACES);
        }
    }
    const char *closer = *at == '[' ? strchr(at, ']') : *at == '"' ? strchr(at + 1, '"') : NULL;
    bool is_list = term.op && text_ends_with(term.op, "in");
    if (!term.op || (!closer && (*at == '[' || *at == '"')) || (*at == '[' && !is_list)) {
        dt_err_set(err, DT_EUSAGE, "'gpu_ram>=24 gpu_name in [RTX_4090,RTX_3090]', in quotes",
                   "%s must be followed by an operator and a value", term.field);
        return NULL;
    }
    size_t length = closer ? (size_t)(closer + 1 - at) : strcspn(at, SPACES);
    char *text = pool_copy(pool, at, length);
    if (text_equal(text, "any") || text_equal(text, "*") || text_equal(text, "?")) {
        cJSON_DeleteItemFromObjectCaseSensitive(filters, term.field);
        return at + length;
    }
    cJSON *value = is_list ? parse_list(&term, text, err) : parse_value(&term, text, err);
    if (value)
        query_set(filters, term.field, term.op, value);
    return value ? at + length : NULL;
}

int query_parse(const char *text, cJSON *filters, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (strlen(text) > QUERY_LIMIT)
        return dt_fail(err, DT_EUSAGE, NULL, "the query is over the limit of 4 KiB");
    while (*(text += strspn(text, SPACES)))
        if (!(text = parse_term(&pool, text, filters, err)))
            return dt_wrap(err, "in the query");
    return 0;
}

const char *query_country(const char *geolocation)
{
    const char *comma = geolocation ? strrchr(geolocation, ',') : NULL;
    const char *last = comma ? comma + 1 + strspn(comma + 1, " ") : geolocation;
    return last && strlen(last) == 2 ? last : NULL;
}

/* The offer's value in the form that it is filtered in, or NULL if the reply does not tell. */
static cJSON *as_filtered(const cJSON *offer, const char *field)
{
    const cJSON *value = json_get(offer, field);
    const char *verification = json_text(offer, "verification", NULL);
    if (text_equal(field, "verified") && verification)
        return cJSON_CreateBool(text_equal(verification, "verified"));
    if (text_equal(field, "ask_contract_id") && !value)
        value = json_get(offer, "id");
    if (text_equal(field, "duration") && cJSON_IsNull(value)) /* it has no end */
        return NULL;
    if (text_equal(field, "external"))
        return cJSON_CreateBool(cJSON_IsTrue(value));
    if (text_equal(field, "geolocation") && cJSON_IsString(value))
        return query_country(value->valuestring)
                   ? cJSON_CreateString(query_country(value->valuestring))
                   : NULL;
    if (text_equal(field, "driver_version") && cJSON_IsString(value))
        return cJSON_CreateNumber(driver_number(value->valuestring));
    return cJSON_Duplicate(value, true);
}

static double as_number(const cJSON *value)
{
    double number;
    if (cJSON_IsString(value))
        return parse_decimal(value->valuestring, &number) ? number : NAN;
    return cJSON_IsBool(value) ? (double)cJSON_IsTrue(value) : cJSON_GetNumberValue(value);
}

static bool are_equal(const cJSON *left, const cJSON *right)
{
    return as_number(left) == as_number(right) || cJSON_Compare(left, right, true);
}

static bool holds(const cJSON *value, const cJSON *condition)
{
    const char *op = condition->string;
    if (text_ends_with(op, "in")) {
        bool found = false;
        const cJSON *item;
        cJSON_ArrayForEach (item, condition)
            found = found || are_equal(value, item);
        return found == text_equal(op, "in");
    }
    if (text_ends_with(op, "eq"))
        return are_equal(value, condition) == text_equal(op, "eq");
    double excess = as_number(value) - as_number(condition);
    return excess == 0 ? text_ends_with(op, "e") : *op == 'g' ? excess > 0 : excess < 0;
}

const char *query_objection(const cJSON *filters, const cJSON *offer)
{
    const cJSON *conditions, *condition;
    cJSON_ArrayForEach (conditions, filters) {
        AUTO(json_free) cJSON *value = as_filtered(offer, conditions->string);
        cJSON_ArrayForEach (condition, conditions)
            if (value && !holds(value, condition))
                return conditions->string;
    }
    return NULL;
}
