#include "coordinator/machine/machine_files.h"

#include <fcntl.h>
#include <math.h>

#include "common/files.h"
#include "common/text.h"
#include "coordinator/base/home.h"
#include "coordinator/base/json.h"

static char *entry_path(struct pool *pool, const struct machine *machine)
{
    return home_path(pool, "clusters/%s/%s/%06u.json", machine->cluster, machine->provider->name,
                     machine->index);
}

int machine_files_add(const struct machine *machine, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *entry = cJSON_CreateObject();
    cJSON_AddStringToObject(entry, "id", machine->id);
    json_add_number(entry, "index", machine->index);
    if (machine->ssh_key)
        cJSON_AddStringToObject(entry, "ssh_key", machine->ssh_key);
    if (machine->token)
        cJSON_AddStringToObject(entry, "token", machine->token);
    return json_save(entry_path(&pool, machine), entry, err);
}

static int read_entry(struct provider *provider, const char *cluster, const char *path,
                      struct machines *out, struct dt_err *err)
{
    AUTO(json_free) cJSON *entry = json_load(path, err);
    if (!entry)
        return err->code == DT_ENOTFOUND ? 0 : -1;
    const char *id = json_text(entry, "id", NULL), *key = json_text(entry, "ssh_key", NULL);
    double index = json_number(entry, "index", -1);
    if (!id || index < 0 || index > UINT32_MAX)
        return dt_fail(err, DT_EPROTO, "mend or delete it", "%s is damaged", path);
    struct machine machine = {
        .provider = provider->ops,
        .id = pool_string(provider->pool, id),
        .cluster = cluster,
        .index = (uint32_t)index,
        .price_per_hour = NAN,
        .terms = offer_unknown(NULL),
        .used = true,
        .token = json_copy_text(provider->pool, entry, "token"),
        .ssh_key = key ? pool_string(provider->pool, key) : NULL,
    };
    POOL_APPEND(provider->pool, out->items, out->count, machine);
    return 0;
}

int machine_files_list(struct provider *provider, struct machines *out, struct dt_err *err)
{
    struct pool *pool = provider->pool;
    struct strings clusters, entries;
    if (folder_list(pool, AT_FDCWD, home_path(pool, "clusters"), &clusters, err) < 0)
        return -1;
    for (size_t c = 0; c < clusters.count; c++) {
        const char *cluster = clusters.items[c];
        const char *folder = home_path(pool, "clusters/%s/%s", cluster, provider->ops->name);
        if (!text_is_name(cluster, CLUSTER_NAME_LIMIT))
            continue;
        if (folder_list(pool, AT_FDCWD, folder, &entries, err) < 0)
            return -1;
        for (size_t i = 0; i < entries.count; i++)
            if (text_ends_with(entries.items[i], ".json") &&
                read_entry(provider, cluster, path_join(pool, folder, entries.items[i]), out, err) <
                    0)
                return -1;
    }
    return 0;
}

int machine_files_remove(struct provider *provider, const struct machine *machine,
                         struct dt_err *err)
{
    (void)provider;
    AUTO(pool_free) struct pool pool = {0};
    return path_remove(entry_path(&pool, machine), err);
}
