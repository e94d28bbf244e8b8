#include "coordinator/job/laptop_settings.h"

#include <string.h>

#include "common/files.h"
#include "common/text.h"
#include "coordinator/base/home.h"
#include "coordinator/base/json.h"
#include "coordinator/ui/say.h"
#include "storage/data_set.h"

#define PATH "clusters/%s/settings.json"

static bool is_kept_here(const struct setting *row)
{
    return row->inherited && (row->traits & USES_LAPTOP);
}

static bool is_path(const struct setting *row, const char *value)
{
    return (row->traits & IS_PATH) || ((row->traits & IS_PATH_OR_URL) && !strstr(value, "://"));
}

/* All of these settings are text, or lists of it. */
static struct strings values_of(const struct setting *row, const struct settings *settings)
{
    void *field = setting_field(row, settings);
    return option_is_list(row->kind) ? *(struct strings *)field : (struct strings){field, 1};
}

void laptop_settings_save(const char *cluster, const char *job_id, const struct settings *settings,
                          const struct bundle *bundle)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    json_add_text(json, "job", job_id);
    json_add_text(json, "code", bundle->folder);
    cJSON *all = json_add_object(json, "settings");
    EACH_SETTING (row) {
        if (!is_kept_here(row) || !setting_is_given(row, settings))
            continue;
        struct strings given = values_of(row, settings), values = {0};
        for (size_t i = 0; i < given.count; i++) {
            const char *value = given.items[i];
            bool is_relative = is_path(row, value) && *value != '~';
            strings_add(&pool, &values, is_relative ? path_absolute(&pool, value) : value);
        }
        json_add_texts(all, row->name, &values);
    }
    struct dt_err err;
    if (json_save(home_path(&pool, PATH, cluster), json, &err) < 0)
        say_warning("`dtrain deploy --replace` will need the script and the data again: %s",
                    err.msg);
}

static bool is_data_that_has_gone(struct pool *pool, const struct setting *row, const char *value)
{
    if (!(row->traits & IS_PATH_OR_URL) || !is_path(row, value))
        return false;
    const Dt__DataSet *set = data_set_parse(pool, value, &(struct dt_err){0});
    return set && file_is_absent(path_with_home(pool, set->source));
}

/* Data that has left the laptop cannot be staged again, so the nodes go on with what they have. */
static void load_one(struct pool *pool, const struct setting *row, const cJSON *stored,
                     struct settings *settings)
{
    struct strings flags = {0};
    const cJSON *value;
    cJSON_ArrayForEach (value, stored) {
        if (!cJSON_IsString(value) || is_data_that_has_gone(pool, row, value->valuestring))
            return;
        strings_add(pool, &flags, pool_printf(pool, "--%s=%s", row->name, value->valuestring));
    }
    const struct option_spec table[] = {setting_as_flag(row, NULL), {0}};
    if (flags.count) /* text cannot be refused */
        options_parse(pool, (const struct option_spec *[]){table, NULL}, flags.items, settings,
                      &(struct operands){0}, &(struct dt_err){0});
}

int laptop_settings_load(struct pool *pool, const char *cluster, const char *job_id,
                         struct settings *settings, const char **code_folder, struct dt_err *err)
{
    *code_folder = NULL;
    AUTO(json_free) cJSON *json = json_load(home_path(pool, PATH, cluster), err);
    if (!json)
        return err->code == DT_ENOTFOUND ? 0 : -1;
    if (!text_equal(json_text(json, "job", ""), job_id))
        return 0;
    *code_folder = json_copy_text(pool, json, "code");
    EACH_SETTING (row)
        if (is_kept_here(row))
            load_one(pool, row, json_get(json_get(json, "settings"), row->name), settings);
    return 0;
}
