#include "coordinator/job/laptop_settings.h"

#include <string.h>

#include "common/files.h"
#include "common/text.h"
#include "coordinator/base/home.h"
#include "coordinator/base/json.h"
#include "coordinator/ui/say.h"

#define FOLDER "clusters/%s/settings"
#define PATH FOLDER "/%s.json"

static void add_flags(cJSON *json, const char *key, const struct settings *settings,
                      unsigned traits)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings flags = {0};
    EACH_SETTING (row) {
        if (!row->inherited || (row->traits & traits) != traits)
            continue;
        struct strings words = setting_lasting_words(&pool, row, settings);
        strings_add_all(&pool, &flags, words.items, words.count);
    }
    json_add_texts(json, key, &flags);
}

void laptop_settings_save(const char *cluster, const char *job_id,
                          const struct laptop_settings *settings)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_text(json, "code", settings->code_folder);
    add_flags(json, "own", &settings->own, USES_LAPTOP);
    add_flags(json, "file", &settings->file, 0);
    json_add_texts(json, "file_args", &settings->file.args);
    struct dt_err err;
    bool replaces_all = !settings->own.given.node;
    if ((replaces_all && path_remove(home_path(&pool, FOLDER, cluster), &err) < 0) ||
        json_save(home_path(&pool, PATH, cluster, job_id), json, &err) < 0)
        say_warning("`dtrain deploy --replace` will need the script and the data again: %s",
                    err.msg);
}

static struct strings read_texts(struct pool *pool, const cJSON *json, const char *key)
{
    struct strings texts = {0};
    const cJSON *text;
    cJSON_ArrayForEach (text, json_get(json, key))
        if (cJSON_IsString(text))
            strings_add(pool, &texts, pool_string(pool, text->valuestring));
    return texts;
}

static int read_flags(struct pool *pool, struct strings flags, struct settings *settings,
                      struct dt_err *err)
{
    const struct option_spec *tables[] = {
        settings_as_flags(pool, NULL, (struct settings_taken){.groups = JOB_SETTINGS}), NULL};
    return flags.count
               ? options_parse(pool, tables, flags.items, settings, &(struct operands){0}, err)
               : 0;
}

int laptop_settings_load(struct pool *pool, const char *cluster, const char *job_id,
                         struct laptop_settings *settings, struct dt_err *err)
{
    *settings = (struct laptop_settings){0};
    if (!text_is_name(job_id, 64)) /* it is a node's word */
        return 0;
    const char *path = home_path(pool, PATH, cluster, job_id);
    AUTO(json_free) cJSON *json = json_load(path, err);
    if (!json)
        return err->code == DT_ENOTFOUND ? 0 : -1;
    settings->code_folder = json_copy_text(pool, json, "code");
    settings->file.args = read_texts(pool, json, "file_args");
    if (read_flags(pool, read_texts(pool, json, "own"), &settings->own, err) < 0 ||
        read_flags(pool, read_texts(pool, json, "file"), &settings->file, err) < 0) {
        dt_err_hint(err, "delete that file");
        return dt_wrap(err, "%s", path);
    }
    return 0;
}
