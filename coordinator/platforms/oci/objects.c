/* The bucket in Object Storage that keeps a job's results. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/files.h"
#include "common/io.h"
#include "common/text.h"
#include "common/web/url.h"
#include "coordinator/platforms/oci/oci.h"
#include "coordinator/ui/progress.h"
#include "coordinator/ui/say.h"
#include "lib/files/file_list.h"
#include "storage/data_set.h"

#define POLICY_HINT "check the bucket and --region, and that a policy lets you read its objects"

enum {
    NAME_LIMIT = 256,
    OCID_ENDING = 8,
    PARTIAL_CONTENT = 206
};

int oci_folder_parse(struct pool *pool, const char *address, struct oci_folder *folder,
                     struct dt_err *err)
{
    const char *after = text_after(address, OCI_SCHEME);
    char *rest = pool_string(pool, after ? after : ""), *space = text_split(&rest, '/');
    const char *bucket = text_split(&space, '@');
    *folder = (struct oci_folder){bucket, space, path_tidy(pool, rest ? rest : "")};
    if (!bucket || !text_is_name(bucket, NAME_LIMIT) ||
        (space && !text_is_name(space, NAME_LIMIT)) ||
        (*folder->prefix && !file_path_is_safe(folder->prefix)))
        return dt_fail(err, DT_EUSAGE, NULL, "'%.300s' is not " OCI_SCHEME "BUCKET@NAMESPACE/PATH",
                       address);
    return 0;
}

static const char *bucket_url(struct platform *platform, const struct oci_folder *folder)
{
    return oci_url(platform, OCI_OBJECTS, "n/%s/b/%s", folder->space, folder->bucket);
}

static const char *find_namespace(struct platform *platform, struct dt_err *err)
{
    struct oci_call call = {"GET", .url = oci_url(platform, OCI_OBJECTS, "n")};
    AUTO(json_free) cJSON *reply = oci_call(platform, &call, err);
    if (cJSON_IsString(reply) && text_is_name(reply->valuestring, NAME_LIMIT))
        return pool_string(platform->pool, reply->valuestring);
    if (reply)
        dt_err_set(err, DT_EPROTO, NULL, "OCI's reply does not name the tenancy's namespace");
    return NULL;
}

static int look_for_bucket(struct platform *platform, const struct oci_folder *folder,
                           struct dt_err *err)
{
    AUTO(json_free)
    cJSON *reply =
        oci_call(platform, &(struct oci_call){"GET", .url = bucket_url(platform, folder)}, err);
    return reply ? 0 : -1;
}

static int make_bucket(struct platform *platform, const struct oci_folder *folder,
                       struct dt_err *err)
{
    if (look_for_bucket(platform, folder, err) == 0)
        return 0;
    if (err->code != DT_ENOTFOUND)
        return -1;
    AUTO(json_free) cJSON *details = cJSON_CreateObject();
    cJSON_AddStringToObject(details, "name", folder->bucket);
    cJSON_AddStringToObject(details, "compartmentId", platform->target.compartment);
    cJSON_AddStringToObject(details, "publicAccessType", "NoPublicAccess");
    struct oci_call call = {"POST", oci_url(platform, OCI_OBJECTS, "n/%s/b", folder->space),
                            .body = details};
    AUTO(json_free) cJSON *made = oci_call(platform, &call, err);
    if (made)
        say("made the bucket %s, for the results of this compartment's jobs", folder->bucket);
    /* A lost reply, or another launch, may have made it. */
    return made || look_for_bucket(platform, folder, &(struct dt_err){0}) == 0 ? 0 : -1;
}

static const char *choose(struct platform *platform, const char *given, bool is_dry,
                          struct dt_err *err)
{
    struct pool *pool = platform->pool;
    const char *compartment = platform->target.compartment;
    /* A bucket's name is the whole tenancy's, and its policies are the compartment's. */
    const char *ending = compartment + strlen(compartment) - MIN(strlen(compartment), OCID_ENDING);
    struct oci_folder folder = {pool_printf(pool, "dtrain-results-%s", ending), .prefix = ""};
    if (given && oci_folder_parse(pool, given, &folder, err) < 0)
        return NULL;
    if (!folder.space && !(folder.space = is_dry ? "NAMESPACE" : find_namespace(platform, err)))
        return NULL;
    if (!given && !is_dry && make_bucket(platform, &folder, err) < 0)
        return NULL;
    return pool_printf(pool, OCI_SCHEME "%s@%s%s%s", folder.bucket, folder.space,
                       *folder.prefix ? "/" : "", folder.prefix);
}

static void add_object(struct pool *pool, const char *prefix, const cJSON *item, Dt__DataSet *set)
{
    const char *name = pool_string(pool, json_text(item, "name", "")),
               *path = text_after(name, prefix);
    if (!path || !file_path_is_safe(path)) /* as a folder's own object is not */
        return;
    Dt__Object *object = NEW_MESSAGE(pool, object);
    char *md5 = pool_string(pool, json_text(item, "md5", ""));
    object->key = (char *)name;
    object->path = (char *)path;
    object->size = (uint64_t)MIN(MAX(json_number(item, "size", 0), 0), 0x1p62);
    object->etag = pool_string(pool, json_text(item, "etag", ""));
    object->hash = (ProtobufCBinaryData){strlen(md5), (uint8_t *)md5}; /* only to be compared */
    POOL_APPEND(pool, set->objects, set->n_objects, object);
}

static int list(struct platform *platform, const char *address, Dt__DataSet *set,
                struct dt_err *err)
{
    struct pool *pool = platform->pool;
    struct oci_folder folder;
    if (oci_folder_parse(pool, address, &folder, err) < 0)
        return -1;
    const char *prefix = pool_printf(pool, "%s/", folder.prefix), *start = "";
    do {
        const char *url = pool_printf(pool, "%s/o?prefix=%s&fields=name%%2Csize%%2Cetag%%2Cmd5%s%s",
                                      bucket_url(platform, &folder), url_escape(pool, prefix, ""),
                                      *start ? "&start=" : "", url_escape(pool, start, ""));
        AUTO(json_free)
        cJSON *page = oci_call(platform, &(struct oci_call){"GET", .url = url}, err);
        if (!page && err->code == DT_ENOTFOUND)
            return dt_fail(err, DT_EDENIED, POLICY_HINT, "%s", err->msg);
        if (!page)
            return -1;
        const cJSON *items = json_get(page, "objects"), *item;
        const char *next = pool_string(pool, json_text(page, "nextStartWith", ""));
        if (!cJSON_IsArray(items) || (*next && strcmp(next, start) <= 0))
            return dt_fail(err, DT_EPROTO, NULL, "OCI's listing of %s breaks off", address);
        cJSON_ArrayForEach (item, items)
            add_object(pool, prefix, item, set);
        start = next;
    } while (*start);
    return 0;
}

struct arrival {
    const Dt__Object *object;
    int fd;
    uint64_t size;
    bool goes_on; /* from an earlier try */
    struct progress *progress;
};

static int take(void *context, const struct web_reply *reply, const char *data, size_t size,
                struct dt_err *err)
{
    struct arrival *arrival = context;
    if ((arrival->goes_on && reply->status != PARTIAL_CONTENT) ||
        arrival->size + size > arrival->object->size)
        return dt_fail(err, DT_EPROTO, NULL, "OCI sent other bytes than were asked for");
    if (io_write_all(arrival->fd, data, size, NEVER) < 0)
        return dt_fail_errno(err, "cannot write it");
    arrival->size += size;
    progress_advance(arrival->progress, size);
    return 0;
}

static int ask_for_the_rest(struct platform *platform, struct web *web, const char *url,
                            struct arrival *arrival, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct web_request request = {.url = url, .take = take, .context = arrival};
    if (oci_sign(platform, &pool, &request, err) < 0)
        return -1;
    if (text_is_name(arrival->object->etag, NAME_LIMIT))
        strings_add(&pool, &request.headers,
                    pool_printf(&pool, "if-match: %s", arrival->object->etag));
    if ((arrival->goes_on = arrival->size > 0))
        strings_add(&pool, &request.headers,
                    pool_printf(&pool, "range: bytes=%llu-", (unsigned long long)arrival->size));
    if (web_send(web, &request, &reply, err) < 0)
        return -1;
    if (!web_succeeded(&reply))
        return web_refusal(&reply, NULL, err);
    return arrival->size == arrival->object->size
               ? 0
               : dt_fail(err, DT_EUNAVAILABLE, NULL, "it was cut short");
}

static int download_one(struct platform *platform, struct web *web, const char *bucket,
                        const char *to, struct arrival arrival, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *path = path_join(&pool, to, arrival.object->path),
               *url = pool_printf(&pool, "%s/o/%s", bucket,
                                  url_escape(&pool, arrival.object->key, ""));
    if (folder_make(path_parent(&pool, path), 0777, err) < 0)
        return -1;
    AUTO(io_close) int fd = arrival.fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return dt_fail_errno(err, "cannot write %s", path);
    for (int failures = 0; arrival.size < arrival.object->size;) {
        uint64_t before = arrival.size;
        if (ask_for_the_rest(platform, web, url, &arrival, err) == 0)
            break;
        failures = arrival.size > before ? 1 : failures + 1;
        if (!web_back_off(web, failures, err))
            return dt_wrap(err, "%s", arrival.object->path);
    }
    return 0;
}

static int download(struct platform *platform, const char *address, const Dt__DataSet *set,
                    const char *to, struct dt_err *err)
{
    AUTO(web_close) struct web web = {0};
    struct oci_folder folder;
    struct progress progress;
    if (oci_folder_parse(platform->pool, address, &folder, err) < 0)
        return -1;
    const char *bucket = bucket_url(platform, &folder);
    int result = 0;
    progress_begin(&progress, "downloading");
    progress_expect(&progress, data_set_bytes(set));
    for (size_t i = 0; i < set->n_objects && result == 0; i++)
        result = download_one(platform, &web, bucket, to,
                              (struct arrival){set->objects[i], .progress = &progress}, err);
    progress_end(&progress);
    return result;
}

const struct results_ops oci_results = {OCI_SCHEME "BUCKET@NAMESPACE/PATH", choose, list,
                                        .download = download};
