#include "coordinator/submit/venue.h"

#include "common/files.h"
#include "common/text.h"
#include "coordinator/home.h"

#define OWN_PATH "clusters/%s/venue-%s.json"
#define LAST_PATH "venue-%s.json"

static const struct field {
    const char *key;
    size_t offset;
    bool identifies;
} fields[] = {
    {"host", offsetof(struct venue, host), true},
    {"address", offsetof(struct venue, address), true},
    {"project", offsetof(struct venue, project), true},
    {"ssh_key", offsetof(struct venue, ssh_key), false},
    {"shared", offsetof(struct venue, shared), false},
    {"region", offsetof(struct venue, region), false},
    {"compartment", offsetof(struct venue, compartment), false},
    {"oci-config", offsetof(struct venue, oci_config), false},
    {"oci-profile", offsetof(struct venue, oci_profile), false},
};

static const char **value_of(const struct venue *venue, const struct field *field)
{
    return (const char **)((const char *)venue + field->offset);
}

static int recall_from(struct pool *pool, const char *path, struct venue *venue, struct dt_err *err)
{
    AUTO(json_free) cJSON *json = json_load(path, err);
    if (!json)
        return err->code == DT_ENOTFOUND ? 0 : -1;
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++) {
        const char *given = *value_of(venue, field);
        if (field->identifies && given && !text_equal(given, json_text(json, field->key, given)))
            return 0;
    }
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
        if (!*value_of(venue, field))
            *value_of(venue, field) = json_copy_text(pool, json, field->key);
    return 0;
}

int venue_recall(struct pool *pool, const char *cluster, const char *provider, struct venue *venue,
                 struct dt_err *err)
{
    return recall_from(pool, home_path(pool, OWN_PATH, cluster, provider), venue, err);
}

int venue_recall_last(struct pool *pool, const char *provider, struct venue *venue,
                      struct dt_err *err)
{
    return recall_from(pool, home_path(pool, LAST_PATH, provider), venue, err);
}

bool venue_is_saved(const char *cluster, const char *provider)
{
    AUTO(pool_free) struct pool pool = {0};
    return !file_is_absent(home_path(&pool, OWN_PATH, cluster, provider));
}

char *venue_describe(struct pool *pool, const struct venue *venue)
{
    struct strings words = {0};
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
        if (*value_of(venue, field) && value_of(venue, field) != &venue->ssh_key)
            strings_add(pool, &words,
                        pool_printf(pool, "--%s %s", field->key, *value_of(venue, field)));
    return words.count ? strings_join(pool, &words, " ") : "this machine";
}

const char *venue_if_other(struct pool *pool, const char *cluster, const char *provider,
                           const struct venue *venue)
{
    struct venue own = {0};
    if (!venue_is_saved(cluster, provider) ||
        venue_recall(pool, cluster, provider, &own, &(struct dt_err){0}) < 0)
        return NULL;
    const char *described = venue_describe(pool, &own);
    return text_equal(described, venue_describe(pool, venue)) ? NULL : described;
}

static int save_at(const char *path, const struct venue *venue, struct dt_err *err)
{
    AUTO(json_free) cJSON *json = cJSON_CreateObject();
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
        json_add_text(json, field->key, *value_of(venue, field));
    return json_save(path, json, err);
}

int venue_save(const char *cluster, const char *provider, const struct venue *venue,
               struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (save_at(home_path(&pool, OWN_PATH, cluster, provider), venue, err) < 0)
        return -1;
    return venue->host ? save_at(home_path(&pool, LAST_PATH, provider), venue, err) : 0;
}

void venue_forget(const char *cluster, const char *provider)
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
