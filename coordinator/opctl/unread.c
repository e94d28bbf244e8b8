#include "coordinator/opctl/unread.h"

#include <string.h>
#include <strings.h>

#include "common/text.h"

#define INFRASTRUCTURE "spec.infrastructure.spec"

enum {
    MOST_MAPPINGS = 200 /* as merges may go round in a circle */
};

#define ROLE_KEYS "name replicas config"

/* The mappings that are looked into, each with its keys that are read or that only label it. */
static const char *const known[][2] = {
    {"", "kind apiVersion spec"},
    {"spec", "name infrastructure cluster runtime"},
    {"spec.infrastructure", "kind type apiVersion spec"},
    {INFRASTRUCTURE, "projectId compartmentId displayName shapeName shapeConfigDetails "
                     "blockStorageSize blockStorageSizeInGBs subnetId logGroupId logId "
                     "storageMount freeformTags definedTags jobType jobInfrastructureType"},
    {INFRASTRUCTURE ".shapeConfigDetails", "ocpus memoryInGBs"},
    {"spec.cluster", "kind apiVersion spec"},
    {"spec.cluster.spec", "name image workDir config main worker ps"},
    {"spec.cluster.spec.config", "env"},
    {"spec.cluster.spec.main", ROLE_KEYS},
    {"spec.cluster.spec.main.config", "env"},
    {"spec.cluster.spec.worker", ROLE_KEYS},
    {"spec.cluster.spec.worker.config", "env"},
    {"spec.cluster.spec.ps", ROLE_KEYS},
    {"spec.cluster.spec.ps.config", "env"},
    {"spec.runtime", "kind type apiVersion spec"},
    {"spec.runtime.spec", "type entryPoint args kwargs env"},
};

struct search {
    struct yaml_reader *reader;
    struct strings *unread;
    size_t mappings;
};

static const char *keys_of(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (text_equal(known[i][0], path))
            return known[i][1];
    return NULL;
}

static void look_into(struct search *search, const yaml_node_t *mapping, const char *path);

static void look_at(struct search *search, const yaml_node_t *key, const yaml_node_t *value,
                    const char *path)
{
    struct pool *pool = search->reader->pool;
    struct nearest nearest = {.typed = yaml_text(key)};
    char *rest = pool_string(pool, keys_of(path));
    const char *dot = *path ? "." : "";
    for (const char *name; (name = text_split(&rest, ' '));) {
        if (!strcasecmp(name, nearest.typed) ||
            (text_after(path, INFRASTRUCTURE) &&
             !strcasecmp(train_file_snake_case(pool, name), nearest.typed))) {
            look_into(search, value, pool_printf(pool, "%s%s%s", path, dot, name));
            return;
        }
        nearest_offer(&nearest, name);
    }
    if (!yaml_is_null(value))
        strings_add(pool, search->unread,
                    pool_printf(pool, "line %zu: %s%s%.100s is not read%s%s",
                                key->start_mark.line + 1, path, dot, nearest.typed,
                                nearest.best ? "; the nearest key is " : "",
                                nearest.best ? nearest.best : ""));
}

static void look_into(struct search *search, const yaml_node_t *mapping, const char *path)
{
    if (!keys_of(path) || mapping->type != YAML_MAPPING_NODE || ++search->mappings > MOST_MAPPINGS)
        return;
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++) {
        const yaml_node_t *key = yaml_document_get_node(search->reader->document, pair->key),
                          *value = yaml_document_get_node(search->reader->document, pair->value);
        if (text_equal(yaml_text(key), "<<"))
            look_into(search, value, path);
        else
            look_at(search, key, value, path);
    }
}

static void find_variables(struct pool *pool, struct train_file *file)
{
    static const char *const of_images[][2] = {
        {"PROFILE", "no profiler is put before the script"},
        {"HOROVOD_ARGS", "there is no horovodrun; set Horovod's own variables"},
        {"ENABLE_TIMELINE", "set HOROVOD_TIMELINE to a file"},
        {"MIN_NP", "a job keeps its size"},
        {"MAX_NP", "a job keeps its size"},
    };
    for (size_t i = 0; i < COUNT_OF(of_images); i++) {
        const char *value = train_file_variable(file, of_images[i][0]);
        if (value && !text_equal(value, "0"))
            strings_add(
                pool, &file->unread,
                pool_printf(pool, "only the script sees %s: %s", of_images[i][0], of_images[i][1]));
    }
}

void unread_find(struct yaml_reader *reader, const yaml_node_t *root, struct train_file *file)
{
    look_into(&(struct search){reader, .unread = &file->unread}, root, "");
    find_variables(reader->pool, file);
}
