#include "coordinator/submit/target.h"

#include "common/files.h"
#include "common/text.h"
#include "coordinator/base/home.h"

#define OWN_PATH "clusters/%s/venue-%s.json"
#define LAST_PATH "venue-%s.json"

#define EACH_TARGET_SETTING(row)                                                                   \
    EACH_SETTING (row)                                                                             \
        if ((row)->groups & TARGET_SETTINGS)

static const char **value_of(const struct settings *target, const struct setting *row)
{
    return setting_field(row, target);
}

static bool is_ssh_key(const struct setting *row)
{
    return row->offset == offsetof(struct settings, ssh_key);
}

static const char *stored_key(const struct setting *row)
{
    return is_ssh_key(row) ? "ssh_key" : row->name;
}

static bool is_another_target(const struct settings *given, const cJSON *stored)
{
    EACH_TARGET_SETTING (row) {
        const char *value = *value_of(given, row);
        if ((row->traits & NAMES_TARGET) && value &&
            !text_equal(value, json_text(stored, stored_key(row), value)))
            return true;
    }
    return false;
}

static int recall_from(struct pool *pool, const char *path, struct settings *target,
                       struct dt_err *err)
{
    AUTO(json_free) cJSON *json = json_load(path, err);
    if (!json)
        return err->code == DT_ENOTFOUND ? 0 : -1;
    if (is_another_target(target, json))
        return 0;
    EACH_TARGET_SETTING (row)
        if (!*value_of(target, row))
            *value_of(target, row) = json_copy_text(pool, json, stored_key(row));
    return 0;
}

int target_recall(struct pool *pool, const char *cluster, const char *platform,
                  struct settings *target, struct dt_err *err)
{
    return recall_from(pool, home_path(pool, OWN_PATH, cluster, platform), target, err);
}

int target_recall_last(struct pool *pool, const char *platform, struct settings *target,
                       struct dt_err *err)
{
    return recall_from(pool, home_path(pool, LAST_PATH, platform), target, err);
}

bool target_is_saved(const char *cluster, const char *platform)
{
    AUTO(pool_free) struct pool pool = {0};
    return !file_is_absent(home_path(&pool, OWN_PATH, cluster, platform));
}

char *target_describe(struct pool *pool, const struct settings *target)
{
    struct strings words = {0};
    EACH_TARGET_SETTING (row)
        if (*value_of(target, row) && !is_ssh_key(row))
            strings_add(pool, &words,
                        pool_printf(pool, "--%s %s", row->name, *value_of(target, row)));
    return words.count ? strings_join(pool, &words, " ") : "this machine";
}

void target_add_words(struct pool *pool, const struct settings *target, struct strings *words)
{
    EACH_TARGET_SETTING (row)
        setting_add_words(pool, row, target, words);
}

const char *target_if_other(struct pool *pool, const char *cluster, const char *platform,
                            const struct settings *target)
{
    struct settings own = {0};
    if (!target_is_saved(cluster, platform) ||
        target_recall(pool, cluster, platform, &own, &(struct dt_err){0}) < 0)
        return NULL;
    const char *described = target_describe(pool, &own);
    return text_equal(described, target_describe(pool, target)) ? NULL : described;
}

static int save_at(const char *path, const struct settings *target, struct dt_err *err)
{
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    EACH_TARGET_SETTING (row)
        json_add_text(json, stored_key(row), *value_of(target, row));
    return json_save(path, json, err);
}

int target_save(const char *cluster, const char *platform, const struct settings *target,
                struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (save_at(home_path(&pool, OWN_PATH, cluster, platform), target, err) < 0)
        return -1;
    return target->host ? save_at(home_path(&pool, LAST_PATH, platform), target, err) : 0;
}

void target_forget(const char *cluster, const char *platform)
{
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err ignored;
    const char *own_path = home_path(&pool, OWN_PATH, cluster, platform),
               *last_path = home_path(&pool, LAST_PATH, platform);
    AUTO(json_free) cJSON *own = json_load(own_path, &ignored);
    AUTO(json_free) cJSON *last = json_load(last_path, &ignored);
    if (own && cJSON_Compare(own, last, true))
        path_remove(last_path, &ignored);
    path_remove(own_path, &ignored);
}
