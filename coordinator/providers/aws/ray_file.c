#include "coordinator/providers/aws/ray_file.h"

#include <string.h>
#include <strings.h>

#include "common/env.h"
#include "common/text.h"
#include "common/units.h"
#include "coordinator/providers/aws/ray_commands.h"
#include "lib/job/job_state.h"

enum {
    DEPTH_LIMIT = 16,
    MOST_UNASKED = 8 /* workers that are rented on the word of max_workers alone */
};

static const char *const top_keys[] = {"cluster_name",
                                       "max_workers",
                                       "min_workers",
                                       "provider",
                                       "auth",
                                       "docker",
                                       "head_node",
                                       "worker_nodes",
                                       "available_node_types",
                                       "head_node_type",
                                       "file_mounts",
                                       "rsync_exclude",
                                       "initialization_commands",
                                       "setup_commands",
                                       "head_setup_commands",
                                       "worker_setup_commands",
                                       "head_start_ray_commands",
                                       "worker_start_ray_commands",
                                       "upscaling_speed",
                                       "idle_timeout_minutes",
                                       "cluster_synced_files",
                                       "file_mounts_sync_continuously",
                                       "rsync_filter",
                                       NULL};
static const char *const config_keys[] = {"InstanceType",
                                          "ImageId",
                                          "InstanceMarketOptions",
                                          "BlockDeviceMappings",
                                          "IamInstanceProfile",
                                          "SubnetIds",
                                          "SubnetId",
                                          "SecurityGroupIds",
                                          "<<",
                                          NULL};

static const char *const type_keys[] = {"node_config",
                                        "resources",
                                        "min_workers",
                                        "max_workers",
                                        "initialization_commands",
                                        "setup_commands",
                                        "head_setup_commands",
                                        "worker_setup_commands",
                                        "<<",
                                        NULL};

static size_t count_pairs(struct yaml_reader *reader, const yaml_node_t *mapping, const char *path)
{
    if (mapping && mapping->type != YAML_MAPPING_NODE)
        yaml_complain(reader, mapping, path, "must be a mapping");
    return mapping && !reader->has_failed
               ? (size_t)(mapping->data.mapping.pairs.top - mapping->data.mapping.pairs.start)
               : 0;
}

static const char *key_at(struct yaml_reader *reader, const yaml_node_t *mapping, size_t index)
{
    int key = mapping->data.mapping.pairs.start[index].key;
    return pool_string(reader->pool, yaml_text(yaml_document_get_node(reader->document, key)));
}

static const yaml_node_t *value_at(struct yaml_reader *reader, const yaml_node_t *mapping,
                                   size_t index)
{
    return yaml_document_get_node(reader->document, mapping->data.mapping.pairs.start[index].value);
}

static void note_unread(struct yaml_reader *reader, const yaml_node_t *mapping, const char *path,
                        const char *const *known, struct ray_file *file)
{
    for (size_t i = 0; i < count_pairs(reader, mapping, path); i++) {
        struct nearest nearest = {.typed = key_at(reader, mapping, i)};
        const char *const *key = known;
        for (; *key && strcasecmp(*key, nearest.typed) != 0; key++)
            nearest_offer(&nearest, *key);
        if (!*key && nearest.best)
            NOTE(reader, file, "%s is not used; was %s meant?", nearest.typed, nearest.best);
        else if (!*key)
            NOTE(reader, file, "%s is not used", nearest.typed);
    }
}

static double read_number(struct yaml_reader *reader, const yaml_node_t *from, const char *path)
{
    const char *text = yaml_optional(reader, from, path);
    double number = 0;
    if (*text && !parse_decimal(text, &number))
        yaml_complain(reader, yaml_find(reader, from, path), path, "must be a number");
    return number;
}

/* -1 if it is absent. */
static int64_t read_count(struct yaml_reader *reader, const yaml_node_t *from, const char *key)
{
    const char *text = yaml_optional(reader, from, key);
    int64_t count = -1;
    if (*text && !parse_count(text, &count))
        yaml_complain(reader, yaml_find(reader, from, key), key, "must be a whole number");
    return reader->has_failed ? -1 : count;
}

static int64_t read_least(struct yaml_reader *reader, const yaml_node_t *from)
{
    int64_t count = read_count(reader, from, "min_workers");
    if (count >= JOB_NODE_LIMIT)
        yaml_complain(reader, yaml_find(reader, from, "min_workers"), "min_workers",
                      "must be a whole number below 1024");
    return reader->has_failed ? 0 : MAX(count, 0);
}

static void read_list(struct yaml_reader *reader, const yaml_node_t *from, const char *path,
                      const char *prefix, struct strings *out)
{
    const yaml_node_t *list = yaml_find(reader, from, path);
    for (size_t i = 0; i < yaml_count(reader, list, path); i++) {
        const char *text = yaml_scalar(reader, yaml_item(reader, list, i), path);
        if (text)
            strings_add(reader->pool, out, pool_printf(reader->pool, "%s%s", prefix, text));
    }
}

/* The workers' type that Ray starts the most of. Old files have just the two configurations. */
static void choose_types(struct yaml_reader *reader, const yaml_node_t *root,
                         struct node_type *head, struct node_type *worker, struct ray_file *file)
{
    const yaml_node_t *types = yaml_find(reader, root, "available_node_types");
    if (!types) {
        *head = (struct node_type){"head_node", .config = yaml_find(reader, root, "head_node")};
        *worker = (struct node_type){"worker_nodes", NULL, yaml_find(reader, root, "worker_nodes"),
                                     read_least(reader, root)};
        return;
    }
    const char *head_name = yaml_required(reader, root, "head_node_type");
    size_t count = count_pairs(reader, types, "available_node_types");
    for (size_t i = 0; i < count; i++) {
        const yaml_node_t *node = value_at(reader, types, i);
        struct node_type type = {key_at(reader, types, i), node,
                                 yaml_find(reader, node, "node_config"), read_least(reader, node)};
        if (text_equal(type.name, head_name))
            *head = type;
        else if (!worker->config || type.least > worker->least)
            *worker = type;
    }
    if (!head->name)
        yaml_complain(reader, yaml_find(reader, root, "head_node_type"), "head_node_type",
                      "names none of available_node_types");
    if (count > 2 && worker->name)
        NOTE(reader, file, "of the workers' types, only %s is rented", worker->name);
}

/* No autoscaler runs, so a file that leaves its workers to one gets all that it could have added.
 */
static int64_t count_workers(struct yaml_reader *reader, const yaml_node_t *root,
                             const struct node_type *worker, struct ray_file *file)
{
    int64_t own = read_count(reader, worker->node, "max_workers");
    int64_t overall = read_count(reader, root, "max_workers");
    int64_t most = own < 0 || overall < 0 ? MAX(own, overall) : MIN(own, overall);
    if (most <= worker->least)
        return worker->least;
    if (worker->least) {
        NOTE(reader, file, "nothing scales it from min_workers to max_workers; -n N sets its size");
        return worker->least;
    }
    if (most > MOST_UNASKED)
        file->open_count = pool_printf(reader->pool, "it asks for anything from 0 to %lld workers",
                                       (long long)most);
    else
        NOTE(reader, file, "its size is max_workers, as nothing scales it; -n N sets another");
    return MIN(most, MOST_UNASKED);
}

/* Returns whether any workers are rented. */
static bool count_nodes(struct yaml_reader *reader, const yaml_node_t *root,
                        const struct node_type *head, const struct node_type *worker,
                        struct ray_file *file)
{
    const char *head_type = yaml_optional(reader, head->config, "InstanceType");
    const char *worker_type = yaml_optional(reader, worker->config, "InstanceType");
    if (!*worker_type || read_count(reader, root, "max_workers") == 0) {
        file->requirements.count = 1 + head->least;
        return false;
    }
    int64_t heads = text_equal(head_type, worker_type) ? 1 + head->least : 0;
    file->requirements.count = MAX(count_workers(reader, root, worker, file) + heads, 1);
    if (*head_type && !heads)
        NOTE(reader, file, "no %s is rented for the head, which runs on node 0", head_type);
    return true;
}

static void read_config(struct yaml_reader *reader, const yaml_node_t *config, const char *user,
                        struct ray_file *file)
{
    struct pool *pool = reader->pool;
    struct requirements *requirements = &file->requirements;
    note_unread(reader, config, "node_config", config_keys, file);
    strings_add(pool, &requirements->names, yaml_required(reader, config, "InstanceType"));
    const char *image = yaml_optional(reader, config, "ImageId");
    if (*image && strcasecmp(image, "latest_dlami") != 0)
        requirements->image = pool_printf(pool, "%s%s%s", user, *user ? "@" : "", image);
    requirements->spot =
        !strcasecmp(yaml_optional(reader, config, "InstanceMarketOptions.MarketType"), "spot");
    requirements->bid = read_number(reader, config, "InstanceMarketOptions.SpotOptions.MaxPrice");
    const yaml_node_t *disks = yaml_find(reader, config, "BlockDeviceMappings");
    size_t disk_count = yaml_count(reader, disks, "BlockDeviceMappings");
    const yaml_node_t *disk = disk_count ? yaml_item(reader, disks, 0) : NULL;
    requirements->disk_gb = read_number(reader, disk, "Ebs.VolumeSize");
    const char *throughput = yaml_optional(reader, disk, "Ebs.Throughput");
    if (*throughput)
        strings_add(pool, &requirements->names, pool_printf(pool, "throughput=%s", throughput));
    if (disk_count > 1)
        NOTE(reader, file, "only the first of BlockDeviceMappings is used");
    const char *profile = yaml_optional(reader, config, "IamInstanceProfile.Arn");
    const char *subnet = yaml_optional(reader, config, "SubnetId");
    if (*profile || *(profile = yaml_optional(reader, config, "IamInstanceProfile.Name")))
        strings_add(pool, &requirements->names, pool_printf(pool, "profile=%s", profile));
    if (*subnet)
        strings_add(pool, &requirements->names, pool_printf(pool, "subnet=%s", subnet));
    read_list(reader, config, "SubnetIds", "subnet=", &requirements->names);
    read_list(reader, config, "SecurityGroupIds", "group=", &requirements->names);
}

static void read_mounts(struct yaml_reader *reader, const yaml_node_t *root, struct ray_file *file)
{
    const yaml_node_t *mounts = yaml_find(reader, root, "file_mounts");
    for (size_t i = 0; i < count_pairs(reader, mounts, "file_mounts"); i++) {
        const char *local = yaml_scalar(reader, value_at(reader, mounts, i), "file_mounts");
        struct ray_mount mount = {key_at(reader, mounts, i),
                                  path_with_home(reader->pool, local ? local : "")};
        POOL_APPEND(reader->pool, file->mounts, file->mount_count, mount);
    }
    read_list(reader, root, "rsync_exclude", "", &file->excluded);
}

int ray_file_read(struct pool *pool, const char *path, struct ray_file *file, struct dt_err *err)
{
    AUTO(yaml_document_delete) yaml_document_t document = {0};
    if (yaml_file_load(path, (struct yaml_rules){DEPTH_LIMIT, .allows_aliases = true}, &document,
                       err) < 0)
        return -1;
    struct yaml_reader reader = {pool, &document, .err = err};
    const yaml_node_t *root = yaml_document_get_root_node(&document);
    *file = (struct ray_file){0};
    if (strcasecmp(yaml_required(&reader, root, "provider.type"), "aws") != 0)
        yaml_complain(&reader, yaml_find(&reader, root, "provider.type"), "provider.type",
                      "must be aws");
    if (reader.has_failed)
        dt_err_hint(err, "a file of `ray up`; `dtrain launch -f` reads dtrain's own");
    note_unread(&reader, root, "the file", top_keys, file);
    const char *zones = yaml_optional(&reader, root, "provider.availability_zone");
    const char *key = yaml_optional(&reader, root, "auth.ssh_private_key");
    file->requirements.region = *zones ? zones : yaml_required(&reader, root, "provider.region");
    file->requirements.ssh_key = *key ? path_with_home(pool, key) : NULL;
    struct node_type head = {0}, worker = {0};
    choose_types(&reader, root, &head, &worker, file);
    bool has_workers = count_nodes(&reader, root, &head, &worker, file);
    const struct node_type *rented = has_workers ? &worker : &head;
    note_unread(&reader, rented->node, "the node type", type_keys, file);
    read_config(&reader, rented->config, yaml_optional(&reader, root, "auth.ssh_user"), file);
    read_mounts(&reader, root, file);
    ray_commands_read(&reader, root, &head, has_workers ? &worker : NULL, file);
    if (*yaml_optional(&reader, root, "docker.image") ||
        *yaml_optional(&reader, root, "docker.worker_image"))
        NOTE(&reader, file, "docker is not used: commands and jobs run on the instance itself");
    return reader.has_failed ? dt_wrap(err, "%s", path) : 0;
}
