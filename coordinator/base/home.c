#include "coordinator/base/home.h"

#include "common/clock.h"
#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/base/json.h"
#include "coordinator/ui/say.h"

#define LOCK_TIMEOUT_MS MINUTES(10)

enum {
    LIST_LIMIT = 500
};

int home_check(struct dt_err *err)
{
    if (!env_own("DTRAIN_HOME") && !env_own("HOME"))
        return dt_fail(err, DT_EINVAL, "set one of them", "neither DTRAIN_HOME nor HOME is set");
    return 0;
}

char *home_path(struct pool *pool, const char *format, ...)
{
    const char *home = env_own("DTRAIN_HOME");
    if (!home)
        home = path_join(pool, env_own("HOME"), ".dtrain");
    va_list args;
    va_start(args, format);
    char *path = path_join(pool, path_absolute(pool, home), pool_vprintf(pool, format, args));
    va_end(args);
    return path;
}

int cluster_lock(const char *cluster, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *path = home_path(&pool, "clusters/%s/lock", cluster);
    if (folder_make(path_parent(&pool, path), 0700, err) < 0)
        return -1;
    int fd = file_lock(path, clock_after(SECONDS(1)), err);
    if (fd >= 0 || err->code != DT_ETIMEOUT)
        return fd;
    say("waiting for another dtrain command that is changing cluster '%s'", cluster);
    return file_lock(path, clock_after(LOCK_TIMEOUT_MS), err);
}

static int read_list(struct pool *pool, const char *name, struct strings *list, struct dt_err *err)
{
    AUTO(json_free) cJSON *json = json_load(home_path(pool, "%s.json", name), err);
    *list = (struct strings){0};
    const cJSON *item;
    cJSON_ArrayForEach (item, json_get(json, "items"))
        if (cJSON_IsString(item))
            strings_add(pool, list, pool_string(pool, item->valuestring));
    return json || err->code == DT_ENOTFOUND ? 0 : -1;
}

struct strings home_list_load(struct pool *pool, const char *name)
{
    struct strings list;
    struct dt_err err;
    if (read_list(pool, name, &list, &err) < 0)
        say_warning("%s", err.msg);
    return list;
}

static void save_list(const char *name, struct strings list)
{
    AUTO(pool_free) struct pool pool = {0};
    struct dt_err err;
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    cJSON *items = cJSON_AddArrayToObject(json, "items");
    for (size_t i = list.count > LIST_LIMIT ? list.count - LIST_LIMIT : 0; i < list.count; i++)
        cJSON_AddItemToArray(items, cJSON_CreateString(list.items[i]));
    if (json_save(home_path(&pool, "%s.json", name), json, &err) < 0)
        say_warning("%s", err.msg);
}

void home_list_add(const char *name, const char *item)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings list;
    struct dt_err err;
    if (read_list(&pool, name, &list, &err) < 0) {
        say_warning("%s, so nothing is added to it", err.msg);
        return;
    }
    if (strings_contain(&list, item))
        return;
    strings_add(&pool, &list, item);
    save_list(name, list);
}

void home_list_remove(const char *name, const char *item)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings list = home_list_load(&pool, name), rest = {0};
    for (size_t i = 0; i < list.count; i++)
        if (!text_equal(list.items[i], item))
            strings_add(&pool, &rest, list.items[i]);
    if (rest.count < list.count)
        save_list(name, rest);
}
