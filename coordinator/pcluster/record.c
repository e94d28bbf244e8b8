#include "coordinator/pcluster/record.h"

#include <string.h>

#include "common/files.h"
#include "common/text.h"
#include "coordinator/base/home.h"
#include "coordinator/submit/target.h"

#define PROVIDER "slurm"

enum {
    HOST_LIMIT = 255
};

static const char *record_path(const struct pcluster *pcluster)
{
    return home_path(pcluster->pool, "clusters/%s/pcluster.json", pcluster->cluster);
}

const char *pcluster_config_path(const struct pcluster *pcluster)
{
    return home_path(pcluster->pool, "clusters/%s/pcluster.yaml", pcluster->cluster);
}

int pcluster_open(struct pool *pool, const char *cluster, struct pcluster *pcluster,
                  struct dt_err *err)
{
    *pcluster = (struct pcluster){pool, cluster, .name = pool_printf(pool, "dtrain-%s", cluster)};
    if (strpbrk(cluster, "_."))
        return dt_fail(err, DT_EUSAGE, "another --cluster",
                       "a ParallelCluster's name has only letters, digits and '-', unlike '%s'",
                       cluster);
    AUTO(json_free) cJSON *json = json_load(record_path(pcluster), err);
    if (!json)
        return err->code == DT_ENOTFOUND ? 0 : -1;
    pcluster->is_recorded = true;
    pcluster->region = json_copy_text(pool, json, "region");
    pcluster->ssh_key = json_copy_text(pool, json, "ssh_key");
    pcluster->shared = json_copy_text(pool, json, "shared");
    pcluster->host = json_copy_text(pool, json, "host");
    const cJSON *folder;
    cJSON_ArrayForEach (folder, json_get(json, "doomed"))
        if (cJSON_IsString(folder))
            strings_add(pool, &pcluster->doomed, pool_string(pool, folder->valuestring));
    return 0;
}

int pcluster_save(const struct pcluster *pcluster, struct dt_err *err)
{
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_text(json, "region", pcluster->region);
    json_add_text(json, "ssh_key", pcluster->ssh_key);
    json_add_text(json, "shared", pcluster->shared);
    json_add_text(json, "host", pcluster->host);
    json_add_texts(json, "doomed", &pcluster->doomed);
    return json_save(record_path(pcluster), json, err);
}

/* The user's name depends on the image, and only `pcluster ssh` gives it. */
int pcluster_adopt_head(struct pcluster *pcluster, struct dt_err *err)
{
    AUTO(json_free)
    cJSON *reply = pcluster_call(pcluster, "ssh", (const char *[]){"--dryrun", "true", NULL}, err);
    if (!reply)
        return -1;
    const char *command = json_text(reply, "command", ""), *login = text_after(command, "ssh ");
    char *address = text_trim(pool_string(pcluster->pool, login ? login : ""));
    const char *user = text_split(&address, '@');
    if (!address || !text_is_name(user, HOST_LIMIT) || !text_is_name(address, HOST_LIMIT))
        return dt_fail(err, DT_EPROTO, NULL, "`pcluster ssh` names no head node in '%s'", command);
    pcluster->host = pool_printf(pcluster->pool, "%s@%s", user, address);
    struct settings target = {
        .host = pcluster->host, .ssh_key = pcluster->ssh_key, .shared = pcluster->shared};
    return target_save(pcluster->cluster, PROVIDER, &target, err) < 0
               ? -1
               : pcluster_save(pcluster, err);
}

int pcluster_forget(const struct pcluster *pcluster, struct dt_err *err)
{
    struct settings target = {0};
    if (target_recall(pcluster->pool, pcluster->cluster, PROVIDER, &target, err) == 0 &&
        pcluster->host && target.host && text_equal(target.host, pcluster->host))
        target_forget(pcluster->cluster, PROVIDER);
    return path_remove(record_path(pcluster), err);
}
