#include "coordinator/opctl/train_file.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/ui/say.h"
#include "coordinator/yaml_file.h"
#include "proto/job_state.h"

enum {
    DEPTH_LIMIT = 16,
    MERGE_LIMIT = 64 /* mappings looked into for one key */
};

/* After a failure every lookup finds nothing, so only the end need check. */
struct reader {
    struct pool *pool;
    yaml_document_t *document;
    struct dt_err *err;
    bool has_failed;
    size_t merges;
};

static void complain(struct reader *reader, const yaml_node_t *node, const char *path,
                     const char *what)
{
    if (!reader->has_failed && node)
        dt_err_set(reader->err, DT_EUSAGE, NULL, "line %zu: %s %s", node->start_mark.line + 1, path,
                   what);
    else if (!reader->has_failed)
        dt_err_set(reader->err, DT_EUSAGE, NULL, "%s %s", path, what);
    reader->has_failed = true;
}

static const yaml_node_t *child(struct reader *reader, const yaml_node_t *mapping, const char *key)
{
    const yaml_node_t *found = NULL, *merged = NULL;
    if (!mapping || reader->has_failed || yaml_is_null(mapping))
        return NULL;
    if (mapping->type != YAML_MAPPING_NODE) {
        complain(reader, mapping, "expected a mapping here, with a key such as", key);
        return NULL;
    }
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top; pair++) {
        const yaml_node_t *name = yaml_document_get_node(reader->document, pair->key);
        if (text_equal(yaml_text(name), "<<"))
            merged = yaml_document_get_node(reader->document, pair->value);
        if (strcasecmp(yaml_text(name), key) != 0)
            continue;
        if (found)
            complain(reader, name, key, "is given twice");
        found = yaml_document_get_node(reader->document, pair->value);
    }
    if (!found && merged && ++reader->merges > MERGE_LIMIT)
        complain(reader, merged, "<<", "goes round in a circle");
    return found || !merged ? found : child(reader, merged, key);
}

/* By a path such as "spec.cluster". NULL if it is absent or null. */
static const yaml_node_t *find(struct reader *reader, const yaml_node_t *node, const char *path)
{
    char *rest = pool_string(reader->pool, path);
    for (const char *key; (key = text_split(&rest, '.'));) {
        reader->merges = 0;
        node = child(reader, node, key);
    }
    return node && !yaml_is_null(node) && !reader->has_failed ? node : NULL;
}

static const char *scalar(struct reader *reader, const yaml_node_t *node, const char *path)
{
    if (node &&
        (node->type != YAML_SCALAR_NODE || strlen(yaml_text(node)) != node->data.scalar.length))
        complain(reader, node, path, "must be a single value");
    else if (node && yaml_has_curly_quote(node))
        complain(reader, node, path, "has curly quotes, which do not quote anything");
    return node && !reader->has_failed ? pool_string(reader->pool, yaml_text(node)) : NULL;
}

static const char *optional(struct reader *reader, const yaml_node_t *from, const char *path)
{
    const char *value = scalar(reader, find(reader, from, path), path);
    return value ? text_trim((char *)value) : "";
}

static const char *required(struct reader *reader, const yaml_node_t *from, const char *path)
{
    const char *value = optional(reader, from, path);
    if (!*value)
        complain(reader, NULL, path, "is missing");
    return value;
}

static size_t count_items(struct reader *reader, const yaml_node_t *list, const char *path)
{
    if (list && list->type != YAML_SEQUENCE_NODE)
        complain(reader, list, path, "must be a list");
    return list && !reader->has_failed
               ? (size_t)(list->data.sequence.items.top - list->data.sequence.items.start)
               : 0;
}

static const yaml_node_t *item(const struct reader *reader, const yaml_node_t *list, size_t index)
{
    return yaml_document_get_node(reader->document, list->data.sequence.items.start[index]);
}

static void read_env(struct reader *reader, const yaml_node_t *root, const char *path,
                     struct strings *env)
{
    const yaml_node_t *list = find(reader, root, path);
    for (size_t i = 0; i < count_items(reader, list, path); i++) {
        const char *name = optional(reader, item(reader, list, i), "name");
        const char *value = scalar(reader, child(reader, item(reader, list, i), "value"), "value");
        if (!*name || name[env_name_length(name)] || !value)
            complain(reader, item(reader, list, i), path,
                     "needs a variable's name and a value in each item");
        else
            env_set(reader->pool, env, name, "%s", value);
    }
}

/* Oracle's images join the arguments with spaces, and a shell splits them again. */
static void add_words(struct pool *pool, const char *text, struct strings *words)
{
    for (size_t length; text && *(text += strspn(text, " \t\n")); text += length) {
        length = strcspn(text, " \t\n");
        strings_add(pool, words, pool_copy(pool, text, length));
    }
}

static void read_runtime(struct reader *reader, const yaml_node_t *root, struct train_file *file)
{
    const char *path = "spec.runtime.spec.args";
    if (!strcasecmp(optional(reader, root, "spec.runtime.type"), "git") ||
        !strcasecmp(optional(reader, root, "spec.runtime.spec.type"), "git") ||
        find(reader, root, "spec.runtime.spec.uri"))
        complain(reader, NULL, "spec.runtime",
                 "takes its code from elsewhere; put that in the source folder");
    file->entry_point = required(reader, root, "spec.runtime.spec.entryPoint");
    const yaml_node_t *args = find(reader, root, path);
    for (size_t i = 0; i < count_items(reader, args, path); i++) {
        if (item(reader, args, i)->end_mark.line > item(reader, args, i)->start_mark.line &&
            strstr(yaml_text(item(reader, args, i)), " - "))
            complain(reader, item(reader, args, i), path,
                     "has an item that runs on into the next; indent every '-' alike");
        add_words(reader->pool, scalar(reader, item(reader, args, i), path), &file->args);
    }
    const char *keywords = optional(reader, root, "spec.runtime.spec.kwargs");
    if (*keywords && text_equal(file->framework, "pytorch"))
        say_warning("kwargs is not passed to a PyTorch script, as with Oracle's image; use args");
    else
        add_words(reader->pool, keywords, &file->args);
}

static void read_cluster(struct reader *reader, const yaml_node_t *root, struct train_file *file)
{
    char *kind = pool_string(reader->pool, required(reader, root, "spec.cluster.kind"));
    for (char *at = kind; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    if (job_spec_set_framework(&(Dt__JobSpec)DT__JOB_SPEC__INIT, file->framework = kind,
                               &(struct dt_err){0}) < 0)
        complain(reader, find(reader, root, "spec.cluster.kind"), "spec.cluster.kind",
                 "must be pytorch, tensorflow, horovod, dask or ray");
    file->image = required(reader, root, "spec.cluster.spec.image");
    file->work_dir = optional(reader, root, "spec.cluster.spec.workDir");
    const char *path = "spec.cluster.spec.worker.replicas",
               *replicas = optional(reader, root, path);
    int64_t workers = 1;
    if (*replicas && (!parse_count(replicas, &workers) || workers >= JOB_NODE_LIMIT))
        complain(reader, find(reader, root, path), path, "must be a number below 1024");
    file->nodes = find(reader, root, "spec.cluster.spec.worker") ? 1 + MAX(workers, 1) : 1;
}

static const char *text_or_null(struct reader *reader, const yaml_node_t *from, const char *path)
{
    const char *value = optional(reader, from, path);
    return *value ? value : NULL;
}

static double amount(struct reader *reader, const yaml_node_t *from, const char *path)
{
    const char *value = optional(reader, from, path);
    double number = 0;
    if (*value && !parse_decimal(value, &number))
        complain(reader, find(reader, from, path), path, "must be a number, with no unit");
    return number;
}

static void read_infrastructure(struct reader *reader, const yaml_node_t *root,
                                struct train_file *file)
{
    const yaml_node_t *spec = find(reader, root, "spec.infrastructure.spec");
    file->title = text_or_null(reader, root, "spec.cluster.spec.name");
    if (!file->title)
        file->title = text_or_null(reader, spec, "displayName");
    file->shape = text_or_null(reader, spec, "shapeName");
    file->project = text_or_null(reader, spec, "projectId");
    file->compartment = text_or_null(reader, spec, "compartmentId");
    file->subnet = text_or_null(reader, spec, "subnetId");
    file->log_group = text_or_null(reader, spec, "logGroupId");
    file->log = text_or_null(reader, spec, "logId");
    file->disk_gb = amount(reader, spec,
                           find(reader, spec, "blockStorageSize") ? "blockStorageSize"
                                                                  : "blockStorageSizeInGBs");
    file->cpus = amount(reader, spec, "shapeConfigDetails.ocpus");
    file->memory_gb = amount(reader, spec, "shapeConfigDetails.memoryInGBs");
}

int train_file_read(struct pool *pool, const char *path, struct train_file *file,
                    struct dt_err *err)
{
    AUTO(yaml_document_delete) yaml_document_t document = {0};
    if (yaml_file_load(path, (struct yaml_rules){DEPTH_LIMIT, .allows_aliases = true}, &document,
                       err) < 0)
        return -1;
    struct reader reader = {pool, &document, .err = err};
    const yaml_node_t *root = yaml_document_get_root_node(&document);
    *file = (struct train_file){0};
    if (strcasecmp(required(&reader, root, "kind"), "distributed") != 0)
        complain(&reader, find(&reader, root, "kind"), "kind", "must be distributed");
    const char *version = optional(&reader, root, "apiVersion");
    if (*version && strncasecmp(version, "v1", 2) != 0)
        complain(&reader, find(&reader, root, "apiVersion"), "apiVersion", "must be v1.0");
    read_cluster(&reader, root, file);
    read_runtime(&reader, root, file);
    read_env(&reader, root, "spec.cluster.spec.config.env", &file->env);
    read_env(&reader, root, "spec.runtime.spec.env", &file->env);
    read_env(&reader, root, "spec.cluster.spec.main.config.env", &file->main_env);
    read_env(&reader, root, "spec.cluster.spec.worker.config.env", &file->worker_env);
    read_infrastructure(&reader, root, file);
    return reader.has_failed ? dt_wrap(err, "%s", path) : 0;
}
