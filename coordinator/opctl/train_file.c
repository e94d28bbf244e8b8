#include "coordinator/opctl/train_file.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/ui/say.h"
#include "coordinator/yaml_reader.h"
#include "proto/job_state.h"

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

/* Oracle's images join the arguments with spaces, and a shell splits them again. */
static void add_words(struct pool *pool, const char *text, struct strings *words)
{
    for (size_t length; text && *(text += strspn(text, " \t\n")); text += length) {
        length = strcspn(text, " \t\n");
        strings_add(pool, words, pool_copy(pool, text, length));
    }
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
    const yaml_node_t *args = yaml_find(reader, root, path);
    for (size_t i = 0; i < yaml_count(reader, args, path); i++) {
        if (yaml_item(reader, args, i)->end_mark.line >
                yaml_item(reader, args, i)->start_mark.line &&
            strstr(yaml_text(yaml_item(reader, args, i)), " - "))
            yaml_complain(reader, yaml_item(reader, args, i), path,
                          "has an item that runs on into the next; indent every '-' alike");
        add_words(reader->pool, yaml_scalar(reader, yaml_item(reader, args, i), path), &file->args);
    }
    const char *keywords = yaml_optional(reader, root, "spec.runtime.spec.kwargs");
    if (*keywords && text_equal(file->framework, "pytorch"))
        say_warning("kwargs is not passed to a PyTorch script, as with Oracle's image; use args");
    else
        add_words(reader->pool, keywords, &file->args);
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
    const char *path = "spec.cluster.spec.worker.replicas",
               *replicas = yaml_optional(reader, root, path);
    int64_t workers = 1;
    if (*replicas && (!parse_count(replicas, &workers) || workers >= JOB_NODE_LIMIT))
        yaml_complain(reader, yaml_find(reader, root, path), path, "must be a number below 1024");
    file->nodes = yaml_find(reader, root, "spec.cluster.spec.worker") ? 1 + MAX(workers, 1) : 1;
}

static const char *text_or_null(struct yaml_reader *reader, const yaml_node_t *from,
                                const char *path)
{
    const char *value = yaml_optional(reader, from, path);
    return *value ? value : NULL;
}

static double amount(struct yaml_reader *reader, const yaml_node_t *from, const char *path)
{
    const char *value = yaml_optional(reader, from, path);
    double number = 0;
    if (*value && !parse_decimal(value, &number))
        yaml_complain(reader, yaml_find(reader, from, path), path,
                      "must be a number, with no unit");
    return number;
}

static void read_infrastructure(struct yaml_reader *reader, const yaml_node_t *root,
                                struct train_file *file)
{
    const yaml_node_t *spec = yaml_find(reader, root, "spec.infrastructure.spec");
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
                           yaml_find(reader, spec, "blockStorageSize") ? "blockStorageSize"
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
    read_infrastructure(&reader, root, file);
    return reader.has_failed ? dt_wrap(err, "%s", path) : 0;
}
