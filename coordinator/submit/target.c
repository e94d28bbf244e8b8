#include "coordinator/submit/target.h"

#include "common/files.h"
#include "common/text.h"
#include "coordinator/base/home.h"

#define OWN_PATH "clusters/%s/venue-%s.json"
#define LAST_PATH "venue-%s.json"

static const struct field {
    const char *key;
    size_t offset;
    bool identifies;
} fields[] = {
    {"host", offsetof(struct platform_target, host), true},
    {"address", offsetof(struct platform_target, address), true},
    {"project", offsetof(struct platform_target, project), true},
    {"ssh_key", offsetof(struct platform_target, ssh_key), false},
    {"shared", offsetof(struct platform_target, shared), false},
    {"region", offsetof(struct platform_target, region), false},
    {"compartment", offsetof(struct platform_target, compartment), false},
    {"oci-config", offsetof(struct platform_target, oci_config), false},
    {"oci-profile", offsetof(struct platform_target, oci_profile), false},
};

static const char **value_of(const struct platform_target *target, const struct field *field)
{
    return (const char **)((const char *)target + field->offset);
}

static int recall_from(struct pool *pool, const char *path, struct platform_target *target,
                       struct dt_err *err)
{
    AUTO(json_free) cJSON *json = json_load(path, err);
    if (!json)
        return err->code == DT_ENOTFOUND ? 0 : -1;
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++) {
        const char *given = *value_of(target, field);
        if (field->identifies && given && !text_equal(given, json_text(json, field->key, given)))
            return 0;
    }
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
        if (!*value_of(target, field))
            *value_of(target, field) = json_copy_text(pool, json, field->key);
    return 0;
}

int target_recall(struct pool *pool, const char *cluster, const char *provider,
                  struct platform_target *target, struct dt_err *err)
{
    return recall_from(pool, home_path(pool, OWN_PATH, cluster, provider), target, err);
}

int target_recall_last(struct pool *pool, const char *provider, struct platform_target *target,
                       struct dt_err *err)
{
    return recall_from(pool, home_path(pool, LAST_PATH, provider), target, err);
}

bool target_is_saved(const char *cluster, const char *provider)
{
    AUTO(pool_free) struct pool pool = {0};
    return !file_is_absent(home_path(&pool, OWN_PATH, cluster, provider));
}

char *target_describe(struct pool *pool, const struct platform_target *target)
{
    struct strings words = {0};
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
        if (*value_of(target, field) && value_of(target, field) != &target->ssh_key)
            strings_add(pool, &words,
                        pool_printf(pool, "--%s %s", field->key, *value_of(target, field)));
    return words.count ? strings_join(pool, &words, " ") : "this machine";
}

const char *target_if_other(struct pool *pool, const char *cluster, const char *provider,
                            const struct platform_target *target)
{
    struct platform_target own = {0};
    if (!target_is_saved(cluster, provider) ||
        target_recall(pool, cluster, provider, &own, &(struct dt_err){0}) < 0)
        return NULL;
    const char *described = target_describe(pool, &own);
    return text_equal(described, target_describe(pool, target)) ? NULL : described;
}

static int save_at(const char *path, const struct platform_target *target, struct dt_err *err)
{
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
        json_add_text(json, field->key, *value_of(target, field));
    return json_save(path, json, err);
}

int target_save(const char *cluster, const char *provider, const struct platform_target *target,
                struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (save_at(home_path(&pool, OWN_PATH, cluster, provider), target, err) < 0)
        return -1;
    return target->host ? save_at(home_path(&pool, LAST_PATH, provider), target, err) : 0;
}

void target_forget(const char *cluster, const char *provider)
{
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err ignored;
    const char *own_path = home_path(&pool, OWN_PATH, cluster, provider),
               *last_path = home_path(&pool, LAST_PATH, provider);
    AUTO(json_free) cJSON *own = json_load(own_path, &ignored);
    AUTO(json_free) cJSON *last = json_load(last_path, &ignored);
    if (own && cJSON_Compare(own, last, true))
        path_remove(last_path, &ignored);
    path_remove(own_path, &ignored);
}
