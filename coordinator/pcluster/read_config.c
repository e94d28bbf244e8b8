/* pcluster judges the user's file. This reads only what dtrain must know of it. */
#include "coordinator/pcluster/config.h"

#include "common/text.h"
#include "coordinator/base/yaml_reader.h"
#include "coordinator/ui/say.h"

enum {
    DEPTH_LIMIT = 16
};

/* Storage that the cluster did not make, or is told to keep, outlives it. */
static bool outlives_cluster(struct yaml_reader *reader, const yaml_node_t *storage)
{
    const char *type = yaml_required(reader, storage, "StorageType");
    const yaml_node_t *settings =
        yaml_find(reader, storage, pool_printf(reader->pool, "%sSettings", type));
    const char *policy = yaml_optional(reader, settings, "DeletionPolicy");
    return text_equal(policy, "Retain") || text_equal(policy, "Snapshot") ||
           yaml_find(reader, settings, "VolumeId") || yaml_find(reader, settings, "FileSystemId") ||
           yaml_find(reader, settings, "FileCacheId");
}

static void read_storage(struct yaml_reader *reader, const yaml_node_t *list,
                         struct pcluster *pcluster)
{
    for (size_t i = 0; i < yaml_count(reader, list, "SharedStorage"); i++) {
        const yaml_node_t *storage = yaml_item(reader, list, i);
        const char *mount = yaml_required(reader, storage, "MountDir");
        mount = pool_printf(reader->pool, "%s%s", *mount == '/' ? "" : "/", mount);
        if (!pcluster->shared || text_equal(mount, "/shared"))
            pcluster->shared = mount;
        if (!outlives_cluster(reader, storage))
            strings_add(reader->pool, &pcluster->doomed, mount);
    }
}

const char *pcluster_config_read(struct pcluster *pcluster, const char *path, const char **region,
                                 struct dt_err *err)
{
    AUTO(yaml_document_delete) yaml_document_t document = {0};
    AUTO(buf_free) struct buf text = {0};
    struct yaml_rules rules = {DEPTH_LIMIT, .allows_aliases = true};
    if (yaml_file_load_with_text(path, rules, &document, &text, err) < 0)
        return NULL;
    struct yaml_reader reader = {pcluster->pool, &document, .err = err};
    const yaml_node_t *root = yaml_document_get_root_node(&document);
    yaml_required(&reader, root, "HeadNode.InstanceType");
    read_storage(&reader, yaml_find(&reader, root, "SharedStorage"), pcluster);
    const char *own_region = yaml_optional(&reader, root, "Region");
    bool has_key = yaml_find(&reader, root, "HeadNode.Ssh.KeyName") != NULL;
    if (reader.has_failed) {
        dt_err_prefix(err, "%s", path);
        dt_err_hint(err, "`dtrain pcluster create --dry-run` prints a file to start from");
        return NULL;
    }
    if (!has_key)
        say_warning("%s has no HeadNode.Ssh.KeyName, and dtrain needs SSH to the head node", path);
    *region = *own_region ? own_region : NULL;
    return pool_string(pcluster->pool, buf_text(&text));
}
