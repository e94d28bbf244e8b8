/* The bucket in Cloud Storage that keeps a job's results. */
#include "common/text.h"
#include "common/web/url.h"
#include "coordinator/data/pull.h"
#include "coordinator/platforms/vertex/vertex.h"
#include "coordinator/ui/say.h"
#include "storage/google.h"

#define STORAGE_URL "https://storage.googleapis.com"

enum {
    NAME_LIMIT = 63,
    RANDOM_BYTES = 4
};

static cJSON *call_buckets(struct platform *platform, const char *query, const cJSON *body,
                           struct dt_err *err)
{
    struct pool *pool = platform->pool;
    const char *url =
        pool_printf(pool, "%s/storage/v1/b?project=%s%s", google_endpoint(pool, STORAGE_URL),
                    url_escape(pool, platform->target.project, ""), query);
    return vertex_call(platform, &(struct vertex_call){url, .body = body}, err);
}

/* Anyone may take a name that can be guessed, so ours is random and is found among the project's
 * own. Returns "" if there is none. */
static const char *find_bucket(struct platform *platform, const char *start, struct dt_err *err)
{
    AUTO(json_free)
    cJSON *reply =
        call_buckets(platform, pool_printf(platform->pool, "&prefix=%s", start), NULL, err);
    const char *name = json_text(cJSON_GetArrayItem(json_get(reply, "items"), 0), "name", "");
    bool is_ours = text_after(name, start) && text_is_name(name, NAME_LIMIT);
    return !reply ? NULL : is_ours ? pool_string(platform->pool, name) : "";
}

static const char *make_bucket(struct platform *platform, const char *start, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    const char *name = pool_printf(pool, "%s%s", start, text_random_hex(pool, RANDOM_BYTES));
    AUTO(json_free) cJSON *bucket = cJSON_CreateObject();
    cJSON_AddStringToObject(bucket, "name", name);
    cJSON_AddStringToObject(bucket, "location", platform->target.region);
    cJSON *access = json_add_object(bucket, "iamConfiguration");
    cJSON_AddStringToObject(access, "publicAccessPrevention", "enforced");
    cJSON_AddBoolToObject(json_add_object(access, "uniformBucketLevelAccess"), "enabled", true);
    AUTO(json_free) cJSON *made = call_buckets(platform, "", bucket, err);
    if (!made) /* though a reply may have been lost */
        name = find_bucket(platform, start, &(struct dt_err){0});
    if (!name || !*name)
        return NULL;
    say("made the bucket %s, for the results of this project's jobs", name);
    return name;
}

static const char *choose(struct platform *platform, const char *given, bool is_dry,
                          struct dt_err *err)
{
    struct pool *pool = platform->pool;
    if (given && !text_after(given, VERTEX_SCHEME)) {
        dt_err_set(err, DT_EUSAGE, NULL, "'%.300s' is not " VERTEX_SCHEME "BUCKET/PATH", given);
        return NULL;
    }
    if (given) {
        AUTO(store_close) struct store *store = store_open_bucket(given, err);
        return store ? pool_printf(pool, VERTEX_SCHEME "%s%s%s", store->bucket,
                                   *store->prefix ? "/" : "", store->prefix)
                     : NULL;
    }
    const char *start = pool_printf(pool, "dtrain-results-%s-", platform->target.region);
    const char *name =
        is_dry ? pool_printf(pool, "%sXXXXXXXX", start) : find_bucket(platform, start, err);
    if (name && !*name)
        name = make_bucket(platform, start, err);
    return name ? pool_printf(pool, VERTEX_SCHEME "%s", name) : NULL;
}

static int list(struct platform *platform, const char *address, Dt__DataSet *set,
                struct dt_err *err)
{
    struct pool *pool = platform->pool;
    AUTO(store_close) struct store *store = store_open_bucket(address, err);
    if (!store)
        return -1;
    /* To store_list(), an empty folder and a missing bucket are the same. */
    const char *url = pool_printf(pool, "%s/storage/v1/b/%s/o?maxResults=1&prefix=%s%%2F",
                                  google_endpoint(pool, STORAGE_URL), store->bucket,
                                  url_escape(pool, store->prefix, ""));
    AUTO(json_free) cJSON *first = vertex_call(platform, &(struct vertex_call){.url = url}, err);
    if (!first && !dt_err_is_transient(err))
        return dt_fail(err, DT_EDENIED, "check the bucket, and that you may read its objects", "%s",
                       err->msg);
    if (!first)
        return -1;
    set->source = (char *)address;
    return cJSON_GetArraySize(json_get(first, "items")) ? data_list_saying(pool, store, set, err)
                                                        : 0;
}

static int download(struct platform *platform, const char *address, const Dt__DataSet *set,
                    const char *to, struct dt_err *err)
{
    (void)platform;
    AUTO(store_close) struct store *store = store_open_bucket(address, err);
    return store ? data_pull_listed(store, set, to, &(struct pulled){0}, err) : -1;
}

const struct results_ops vertex_results = {VERTEX_SCHEME "BUCKET/PATH", choose, list,
                                           .download = download};
