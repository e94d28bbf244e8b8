/* A Ray cluster file's commands. dtrain starts Ray with each job, so `ray start` is not run, but
 * what is around it is, and the resources that it names are kept. */
#include "coordinator/providers/aws/ray_commands.h"

#include <regex.h>
#include <string.h>

#include "common/text.h"
#include "common/units.h"
#include "common/words.h"
#include "coordinator/base/json.h"

/* As `ray up` does, where the image has no Ray. */
#define INSTALL_RAY                                                                                \
    "python3 -c 'import ray' 2>/dev/null || "                                                      \
    "PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install 'ray[default,train]'"
/* The second group is the program, with any folder, and the fourth its verb. */
#define RAY_CALL                                                                                   \
    "(^|[[:space:];&|(\"'])(([^[:space:];&|(\"']*/)?ray)[[:blank:]]+(start|stop)"                  \
    "([^[:alnum:]_-]|$)"

/* The flags of `ray start` that name a resource. */
static const struct {
    const char *flag, *resource;
} resource_flags[] = {{"--num-cpus", "CPU"},
                      {"--num-gpus", "GPU"},
                      {"--memory", "memory"},
                      {"--object-store-memory", "object_store_memory"}};

/* How the nodes meet and are watched, which dtrain settles. */
static const char *const plumbing_flags[] = {"--head",
                                             "--address",
                                             "--block",
                                             "--autoscaling-config",
                                             "--dashboard-host",
                                             "--node-ip-address",
                                             "--disable-usage-stats"};

struct role {
    const struct node_type *type;
    const char *setup_key, *start_key;
    bool is_heads; /* it is played by node 0, besides a worker's */
    cJSON *resources;
};

static void set_resource(cJSON *resources, const char *name, double amount)
{
    cJSON_DeleteItemFromObjectCaseSensitive(resources, name);
    json_add_number(resources, name, amount);
}

/* Returns whether the flag has had its effect. */
static bool take_flag(const char *flag, const char *value, cJSON *resources)
{
    double amount;
    for (size_t i = 0; i < COUNT_OF(resource_flags); i++) {
        if (text_equal(flag, resource_flags[i].flag) && parse_decimal(value, &amount)) {
            set_resource(resources, resource_flags[i].resource, amount);
            return true;
        }
    }
    for (size_t i = 0; i < COUNT_OF(plumbing_flags); i++)
        if (text_equal(flag, plumbing_flags[i]))
            return true;
    if (!text_equal(flag, "--resources"))
        return text_ends_with(flag, "-port");
    AUTO(json_free) cJSON *named = cJSON_Parse(value);
    if (!cJSON_IsObject(named))
        return false;
    const cJSON *one;
    cJSON_ArrayForEach (one, named)
        set_resource(resources, one->string, json_number(named, one->string, 0));
    return true;
}

/* `rest` is what follows `ray start` in its command. */
static void read_flags(struct yaml_reader *reader, const char *rest, cJSON *resources,
                       struct ray_file *file)
{
    size_t length = 0;
    while (rest[length] && !strchr(";&|\n", rest[length]))
        length += rest[length] == '\\' && rest[length + 1] ? 2 : 1;
    struct strings words = {0};
    const char *flags = pool_copy(reader->pool, rest, length);
    if (text_split_words(reader->pool, flags, &words, &(struct dt_err){0}) < 0)
        NOTE(reader, file, "these flags of `ray start` are not used:%s", flags);
    for (size_t i = 0; i < words.count; i++) {
        char *value = words.items[i];
        const char *flag = text_split(&value, '='), *next = words.items[i + 1];
        if (text_after(flag, "--") && !take_flag(flag, value ? value : next ? next : "", resources))
            NOTE(reader, file, "%s of `ray start` is not used", flag);
    }
}

/* Returns the command with the stand-in for each call of Ray. What the head's `ray start` would
 * have been given is not for a node that is a worker too. */
static char *disarm(struct yaml_reader *reader, const char *command, const struct role *role,
                    struct ray_file *file)
{
    regex_t pattern;
    if (regcomp(&pattern, RAY_CALL, REG_EXTENDED) != 0) {
        yaml_complain(reader, NULL, role->start_key, "cannot be searched");
        return "";
    }
    AUTO(buf_free) struct buf script = {0};
    regmatch_t found[5];
    for (; regexec(&pattern, command, COUNT_OF(found), found, 0) == 0; command += found[4].rm_eo) {
        bool starts = text_after(command + found[4].rm_so, "start");
        buf_printf(&script, "%.*s%s", (int)found[2].rm_so, command,
                   starts && !role->is_heads ? RAY_STAND_IN : "true");
        if (starts)
            read_flags(reader, command + found[4].rm_eo, role->resources, file);
    }
    regfree(&pattern);
    return pool_printf(reader->pool, "%s%s", buf_text(&script), command);
}

static struct strings read_texts(struct yaml_reader *reader, const yaml_node_t *root,
                                 const struct node_type *type, const char *key)
{
    const yaml_node_t *own = yaml_find(reader, type->node, key);
    const yaml_node_t *list = own ? own : yaml_find(reader, root, key);
    struct strings texts = {0};
    for (size_t i = 0; i < yaml_count(reader, list, key); i++) {
        const char *text = yaml_scalar(reader, yaml_item(reader, list, i), key);
        if (text)
            strings_add(reader->pool, &texts, text_trim(pool_string(reader->pool, text)));
    }
    return texts;
}

/* One of the head's is left out if it is among those that node 0 will run as a worker. */
static void add_commands(struct yaml_reader *reader, struct strings texts, struct strings workers,
                         const struct role *role, struct ray_file *file)
{
    for (size_t i = 0; i < texts.count; i++) {
        const char *text = texts.items[i];
        if (role->is_heads && strings_contain(&workers, text))
            continue;
        struct ray_command command = {text, disarm(reader, text, role, file), role->is_heads};
        POOL_APPEND(reader->pool, file->commands, file->command_count, command);
    }
}

/* The node type's own figures outrank those of `ray start`, as in Ray. */
static void read_resources(struct yaml_reader *reader, const struct role *role)
{
    const yaml_node_t *named = yaml_find(reader, role->type->node, "resources");
    if (named && named->type != YAML_MAPPING_NODE)
        yaml_complain(reader, named, "resources", "must be a mapping");
    if (!named || reader->has_failed)
        return;
    for (const yaml_node_pair_t *pair = named->data.mapping.pairs.start;
         pair < named->data.mapping.pairs.top; pair++) {
        const yaml_node_t *value = yaml_document_get_node(reader->document, pair->value);
        const char *name = yaml_text(yaml_document_get_node(reader->document, pair->key));
        double amount;
        if (parse_decimal(yaml_text(value), &amount))
            set_resource(role->resources, name, amount);
        else
            yaml_complain(reader, value, name, "must be a number");
    }
}

static const char *print_resources(struct pool *pool, const cJSON *resources)
{
    char *text = resources->child ? cJSON_PrintUnformatted(resources) : NULL;
    const char *copy = text ? pool_string(pool, text) : NULL;
    cJSON_free(text);
    return copy;
}

/* Node 0 has a worker's hardware, and the custom resources of both. */
static void add_heads_resources(cJSON *workers, cJSON *heads)
{
    for (size_t i = 0; i < COUNT_OF(resource_flags); i++)
        cJSON_DeleteItemFromObjectCaseSensitive(heads, resource_flags[i].resource);
    const cJSON *one;
    cJSON_ArrayForEach (one, heads)
        set_resource(workers, one->string, one->valuedouble + json_number(workers, one->string, 0));
}

void ray_commands_read(struct yaml_reader *reader, const yaml_node_t *root,
                       const struct node_type *head, const struct node_type *worker,
                       struct ray_file *file)
{
    AUTO(json_free) cJSON *heads = cJSON_CreateObject();
    AUTO(json_free) cJSON *workers = cJSON_CreateObject();
    struct role lead = {head, "head_setup_commands", "head_start_ray_commands", worker, heads};
    struct role all = worker ? (struct role){worker, "worker_setup_commands",
                                             "worker_start_ray_commands", false, workers}
                             : lead;
    struct strings none = {0};
    add_commands(reader, read_texts(reader, root, all.type, "initialization_commands"), none, &all,
                 file);
    add_commands(reader, read_texts(reader, root, all.type, "setup_commands"), none, &all, file);
    struct strings setup = read_texts(reader, root, all.type, all.setup_key);
    struct strings start = read_texts(reader, root, all.type, all.start_key);
    if (worker)
        add_commands(reader, read_texts(reader, root, head, lead.setup_key), setup, &lead, file);
    add_commands(reader, setup, none, &all, file);
    add_commands(reader, (struct strings){(char *[]){INSTALL_RAY}, 1}, none, &all, file);
    if (worker)
        add_commands(reader, read_texts(reader, root, head, lead.start_key), start, &lead, file);
    add_commands(reader, start, none, &all, file);

    read_resources(reader, &all);
    file->resources = print_resources(reader->pool, all.resources);
    if (worker) {
        read_resources(reader, &lead);
        add_heads_resources(workers, heads);
    }
    file->head_resources = print_resources(reader->pool, all.resources);
}
