#include "coordinator/opctl/train_file.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "common/words.h"
#include "coordinator/opctl/unread.h"
#include "lib/job/job_state.h"
#include "lib/settings/job_settings.h"

enum {
    DEPTH_LIMIT = 16
};

static void read_env(struct yaml_reader *reader, const yaml_node_t *root, const char *path,
                     struct strings *env)
{
    const yaml_node_t *list = yaml_find(reader, root, path);
    for (size_t i = 0; i < yaml_count(reader, list, path); i++) {
        const char *name = yaml_optional(reader, yaml_item(reader, list, i), "name");
        const char *value =
            yaml_scalar(reader, yaml_child(reader, yaml_item(reader, list, i), "value"), "value");
        if (!*name || name[env_name_length(name)] || !value)
            yaml_complain(reader, yaml_item(reader, list, i), path,
                          "needs a variable's name and a value in each item");
        else
            env_set(reader->pool, env, name, "%s", value);
    }
}

/* Swaps each character of `from` for the one at its place in `to`. */
static char *swap_characters(char *text, const char *from, const char *to)
{
    for (char *at = text; (at = strpbrk(at, from)); at++)
        *at = to[strchr(from, *at) - from];
    return text;
}

/* Oracle's images split with Python's shlex, to which these three are ordinary characters. */
static void add_words(struct yaml_reader *reader, const char *text, const char *path,
                      struct strings *words)
{
    static const char special[] = "#$`", stand_ins[] = "\1\2\3";
    size_t first = words->count;
    if (strpbrk(text, stand_ins))
        yaml_complain(reader, NULL, path, "has a control character");
    else if (text_split_words(reader->pool,
                              swap_characters(pool_string(reader->pool, text), special, stand_ins),
                              words, &(struct dt_err){0}) < 0)
        yaml_complain(reader, NULL, path,
                      "has a quote that is not closed; as with ads, a shell's rules split it");
    for (size_t i = first; i < words->count; i++)
        swap_characters(words->items[i], stand_ins, special);
}

/* ads joins a list with spaces first, so a quote may span its items. */
static const char *read_args(struct yaml_reader *reader, const yaml_node_t *args, const char *path)
{
    struct strings items = {0};
    bool is_one_text = args && args->type == YAML_SCALAR_NODE;
    for (size_t i = 0; i < (is_one_text ? 1 : yaml_count(reader, args, path)); i++) {
        const yaml_node_t *item = is_one_text ? args : yaml_item(reader, args, i);
        if (!is_one_text && item->end_mark.line > item->start_mark.line &&
            strstr(yaml_text(item), " - "))
            yaml_complain(reader, item, path,
                          "has an item that runs on into the next; indent every '-' alike");
        const char *text = yaml_scalar(reader, item, path);
        strings_add(reader->pool, &items, text ? text : "");
    }
    return strings_join(reader->pool, &items, " ");
}

static void read_runtime(struct yaml_reader *reader, const yaml_node_t *root,
                         struct train_file *file)
{
    const char *path = "spec.runtime.spec.args";
    if (!strcasecmp(yaml_optional(reader, root, "spec.runtime.type"), "git") ||
        !strcasecmp(yaml_optional(reader, root, "spec.runtime.spec.type"), "git") ||
        yaml_find(reader, root, "spec.runtime.spec.uri"))
        yaml_complain(reader, NULL, "spec.runtime",
                      "takes its code from elsewhere; put that in the source folder");
    file->entry_point = yaml_required(reader, root, "spec.runtime.spec.entryPoint");
    add_words(reader, read_args(reader, yaml_find(reader, root, path), path), path, &file->args);
    const char *keywords = yaml_optional(reader, root, "spec.runtime.spec.kwargs");
    if (*keywords && text_equal(file->framework, "pytorch"))
        strings_add(reader->pool, &file->unread,
                    "kwargs is not passed to a PyTorch script, as with Oracle's image; use args");
    else
        add_words(reader, keywords, "spec.runtime.spec.kwargs", &file->args);
}

static int64_t count_replicas(struct yaml_reader *reader, const yaml_node_t *root, const char *role)
{
    const char *own = pool_printf(reader->pool, "spec.cluster.spec.%s", role),
               *path = pool_printf(reader->pool, "%s.replicas", own),
               *replicas = yaml_optional(reader, root, path);
    int64_t count = 1;
    if (*replicas && (!parse_count(replicas, &count) || count >= JOB_NODE_LIMIT))
        yaml_complain(reader, yaml_find(reader, root, path), path, "must be a number below 1024");
    return yaml_find(reader, root, own) ? MAX(count, 1) : 0;
}

static void read_cluster(struct yaml_reader *reader, const yaml_node_t *root,
                         struct train_file *file)
{
    char *kind = pool_string(reader->pool, yaml_required(reader, root, "spec.cluster.kind"));
    for (char *at = kind; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    if (job_spec_set_framework(&(Dt__JobSpec)DT__JOB_SPEC__INIT, file->framework = kind,
                               &(struct dt_err){0}) < 0)
        yaml_complain(reader, yaml_find(reader, root, "spec.cluster.kind"), "spec.cluster.kind",
                      "must be pytorch, tensorflow, horovod, dask or ray");
    file->image = yaml_required(reader, root, "spec.cluster.spec.image");
    file->work_dir = yaml_optional(reader, root, "spec.cluster.spec.workDir");
    if (count_replicas(reader, root, "main") > 1)
        strings_add(reader->pool, &file->unread, "main has one replica, as with ads");
    int64_t workers = count_replicas(reader, root, "worker");
    file->parameter_servers = count_replicas(reader, root, "ps");
    file->nodes = 1 + workers + file->parameter_servers;
    if (file->parameter_servers && (!workers || !text_equal(kind, "tensorflow")))
        yaml_complain(reader, yaml_find(reader, root, "spec.cluster.spec.ps"),
                      "spec.cluster.spec.ps", "is for a tensorflow cluster that has a worker");
    if (file->nodes > JOB_NODE_LIMIT)
        yaml_complain(reader, NULL, "spec.cluster.spec", "has more than 1024 nodes");
}

const char *train_file_snake_case(struct pool *pool, const char *key)
{
    char *snake = pool_alloc(pool, 2 * strlen(key) + 1), *out = snake;
    for (bool was_lower = false; *key; was_lower = islower((unsigned char)*key++)) {
        if (was_lower && isupper((unsigned char)*key))
            *out++ = '_';
        *out++ = (char)tolower((unsigned char)*key);
    }
    return snake;
}

static const yaml_node_t *setting(struct yaml_reader *reader, const yaml_node_t *from,
                                  const char *key)
{
    const yaml_node_t *node = yaml_find(reader, from, key);
    return node ? node : yaml_find(reader, from, train_file_snake_case(reader->pool, key));
}

static const char *text_or_null(struct yaml_reader *reader, const yaml_node_t *from,
                                const char *key)
{
    const char *value = yaml_scalar(reader, setting(reader, from, key), key);
    return value && *(value = text_trim((char *)value)) ? value : NULL;
}

static double amount(struct yaml_reader *reader, const yaml_node_t *from, const char *key)
{
    const char *value = text_or_null(reader, from, key);
    double number = 0;
    if (value && !parse_decimal(value, &number))
        yaml_complain(reader, setting(reader, from, key), key, "must be a number, with no unit");
    return number;
}

static void read_mounts(struct yaml_reader *reader, const yaml_node_t *list,
                        struct job_extras *extras)
{
    for (size_t i = 0; i < yaml_count(reader, list, "storageMount"); i++) {
        const yaml_node_t *item = yaml_item(reader, list, i);
        struct storage_mount mount = {text_or_null(reader, item, "src"),
                                      text_or_null(reader, item, "dest")};
        if (!mount.source || !mount.destination)
            yaml_complain(reader, item, "storageMount", "needs src and dest in each item");
        POOL_APPEND(reader->pool, extras->mounts, extras->mount_count, mount);
    }
}

/* Defined tags are a level deeper, in namespaces. */
static void read_tags(struct yaml_reader *reader, const yaml_node_t *mapping, const char *what,
                      const char *space, struct job_extras *extras)
{
    if (mapping && mapping->type != YAML_MAPPING_NODE)
        yaml_complain(reader, mapping, what, "must be a mapping here");
    if (!mapping || reader->has_failed)
        return;
    for (const yaml_node_pair_t *pair = mapping->data.mapping.pairs.start;
         pair < mapping->data.mapping.pairs.top && !reader->has_failed; pair++) {
        const char *name =
            yaml_scalar(reader, yaml_document_get_node(reader->document, pair->key), what);
        const yaml_node_t *value = name ? yaml_child(reader, mapping, name) : NULL;
        if (!space && text_equal(what, "definedTags")) {
            read_tags(reader, value, what, name, extras);
            continue;
        }
        struct job_tag tag = {space, name, yaml_scalar(reader, value, what)};
        POOL_APPEND(reader->pool, extras->tags, extras->tag_count, tag);
    }
}

static void read_infrastructure(struct yaml_reader *reader, const yaml_node_t *root,
                                struct train_file *file)
{
    const yaml_node_t *spec = yaml_find(reader, root, "spec.infrastructure.spec"),
                      *size = setting(reader, spec, "shapeConfigDetails");
    struct settings *settings = &file->settings;
    struct job_extras *extras = &file->extras;
    file->title = text_or_null(reader, root, "spec.cluster.spec.name");
    if (!file->title)
        file->title = text_or_null(reader, spec, "displayName");
    if (!file->title)
        file->title = text_or_null(reader, root, "spec.name");
    file->project = text_or_null(reader, spec, "projectId");
    file->compartment = text_or_null(reader, spec, "compartmentId");
    file->disk_gb = amount(reader, spec,
                           setting(reader, spec, "blockStorageSize") ? "blockStorageSize"
                                                                     : "blockStorageSizeInGBs");
    settings->machine_type = text_or_null(reader, spec, "shapeName");
    settings->subnet = text_or_null(reader, spec, "subnetId");
    settings->log_group = text_or_null(reader, spec, "logGroupId");
    settings->log = text_or_null(reader, spec, "logId");
    settings->cpus = amount(reader, size, "ocpus");
    settings->memory_gb = amount(reader, size, "memoryInGBs");
    read_mounts(reader, setting(reader, spec, "storageMount"), extras);
    read_tags(reader, setting(reader, spec, "freeformTags"), "freeformTags", NULL, extras);
    read_tags(reader, setting(reader, spec, "definedTags"), "definedTags", NULL, extras);
}

const char *train_file_variable(const struct train_file *file, const char *name)
{
    const char *value = env_get(&file->main_env, name);
    value = value ? value : env_get(&file->env, name);
    return value && *value ? value : NULL;
}

const char *info_file_read_job(struct pool *pool, const char *path, struct dt_err *err)
{
    AUTO(yaml_document_delete) yaml_document_t document = {0};
    if (yaml_file_load(path, (struct yaml_rules){.depth_limit = DEPTH_LIMIT}, &document, err) < 0)
        return NULL;
    struct yaml_reader reader = {pool, &document, .err = err};
    const char *ocid = yaml_required(&reader, yaml_document_get_root_node(&document), "jobId");
    if (reader.has_failed)
        dt_err_prefix(err, "%s", path);
    return reader.has_failed ? NULL : ocid;
}

int train_file_read(struct pool *pool, const char *path, struct train_file *file,
                    struct dt_err *err)
{
    AUTO(yaml_document_delete) yaml_document_t document = {0};
    if (yaml_file_load(path, (struct yaml_rules){DEPTH_LIMIT, .allows_aliases = true}, &document,
                       err) < 0)
        return -1;
    struct yaml_reader reader = {pool, &document, .err = err};
    const yaml_node_t *root = yaml_document_get_root_node(&document);
    *file = (struct train_file){0};
    if (strcasecmp(yaml_required(&reader, root, "kind"), "distributed") != 0)
        yaml_complain(&reader, yaml_find(&reader, root, "kind"), "kind", "must be distributed");
    const char *version = yaml_optional(&reader, root, "apiVersion");
    if (*version && strncasecmp(version, "v1", 2) != 0)
        yaml_complain(&reader, yaml_find(&reader, root, "apiVersion"), "apiVersion",
                      "must be v1.0");
    read_cluster(&reader, root, file);
    read_runtime(&reader, root, file);
    read_env(&reader, root, "spec.cluster.spec.config.env", &file->env);
    read_env(&reader, root, "spec.runtime.spec.env", &file->env);
    read_env(&reader, root, "spec.cluster.spec.main.config.env", &file->main_env);
    read_env(&reader, root, "spec.cluster.spec.worker.config.env", &file->worker_env);
    read_env(&reader, root, "spec.cluster.spec.ps.config.env", &file->ps_env);
    read_infrastructure(&reader, root, file);
    if (!reader.has_failed)
        unread_find(&reader, root, file);
    return reader.has_failed ? dt_wrap(err, "%s", path) : 0;
}
