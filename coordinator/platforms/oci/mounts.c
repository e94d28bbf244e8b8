/* Buckets and file systems that a job's nodes see as folders. */
#include <string.h>

#include "common/files.h"
#include "common/text.h"
#include "coordinator/platforms/oci/oci.h"

#define OCID_START "ocid1."

enum {
    OCID_LIMIT = 255
};

/* The one resource of that type in whose description the text occurs, as ads finds it. */
static const char *search(struct platform *platform, const char *type, const char *text,
                          struct dt_err *err)
{
    AUTO(json_free) cJSON *details = cJSON_CreateObject();
    cJSON_AddStringToObject(details, "type", "FreeText");
    cJSON_AddStringToObject(details, "text", text);
    cJSON_AddStringToObject(details, "matchingContextType", "NONE");
    struct oci_call call = {"POST", oci_url(platform, "query", "20180409/resources?limit=1000"),
                            .body = details};
    AUTO(json_free) cJSON *reply = oci_call(platform, &call, err);
    const cJSON *items = json_get(reply, "items"), *item;
    struct strings found = {0};
    cJSON_ArrayForEach (item, items)
        if (text_equal(json_text(item, "resourceType", ""), type) &&
            text_is_name(json_text(item, "identifier", ""), OCID_LIMIT))
            strings_add(platform->pool, &found, json_copy_text(platform->pool, item, "identifier"));
    if (reply && found.count != 1)
        dt_err_set(err, DT_EINVAL, "MOUNT_TARGET_OCID:EXPORT_OCID as its src",
                   "OCI has %zu of the type %s that fit %s", found.count, type, text);
    return found.count == 1 ? found.items[0] : NULL;
}

/* TARGET:EXPORT, each an OCID, or else an address and a path. */
static int add_file_system(struct platform *platform, const struct submission *submission,
                           const char *source, cJSON *mount, struct dt_err *err)
{
    char *rest = pool_string(platform->pool, source);
    const char *target = text_split(&rest, ':'), *export = rest;
    bool is_address = *target && !target[strspn(target, "0123456789.")];
    if (!export || !(is_address || text_after(target, OCID_START)) ||
        !(*export == '/' || text_after(export, OCID_START)))
        return dt_fail(err, DT_EUSAGE, NULL,
                       "it is none of " OCI_SCHEME "BUCKET@NAMESPACE/PATH, ADDRESS:/EXPORT and "
                       "MOUNT_TARGET_OCID:EXPORT_OCID");
    if (!submission->settings.subnet)
        return dt_fail(err, DT_EUSAGE, "subnetId", "a file system needs a subnet of your own");
    if (is_address && !submission->is_dry &&
        (!(target = search(platform, "PrivateIp", target, err)) ||
         !(target = search(platform, "MountTarget", target, err))))
        return -1;
    if (*export == '/' && !submission->is_dry &&
        !(export = search(platform, "Export", export, err)))
        return -1;
    cJSON_AddStringToObject(mount, "storageType", "FILE_STORAGE");
    cJSON_AddStringToObject(mount, "mountTargetId", target);
    cJSON_AddStringToObject(mount, "exportId", export);
    return 0;
}

static int add_bucket(struct pool *pool, const char *source, cJSON *mount, struct dt_err *err)
{
    struct oci_folder folder;
    if (oci_folder_parse(pool, source, &folder, err) < 0)
        return -1;
    if (!folder.space)
        return dt_fail(err, DT_EUSAGE, OCI_SCHEME "BUCKET@NAMESPACE/PATH", "it has no namespace");
    cJSON_AddStringToObject(mount, "storageType", "OBJECT_STORAGE");
    cJSON_AddStringToObject(mount, "namespace", folder.space);
    cJSON_AddStringToObject(mount, "bucket", folder.bucket);
    if (*folder.prefix)
        cJSON_AddStringToObject(mount, "prefix", folder.prefix);
    return 0;
}

static int add_mount(struct platform *platform, const struct submission *submission,
                     struct storage_mount wanted, cJSON *list, struct dt_err *err)
{
    struct pool *pool = platform->pool;
    const char *place = path_tidy(pool, wanted.destination), *name = path_base(place);
    cJSON *mount = json_add_object(list, NULL);
    if (!*name)
        return dt_fail(err, DT_EUSAGE, NULL, "%s cannot be mounted at /", wanted.source);
    cJSON_AddStringToObject(mount, "destinationDirectoryName", name);
    if (*wanted.destination == '/' || name != place) /* a bare name goes below /mnt */
        cJSON_AddStringToObject(mount, "destinationPath",
                                pool_printf(pool, "/%.*s", (int)MAX(name - place - 1, 0), place));
    int result = text_after(wanted.source, OCI_SCHEME)
                     ? add_bucket(pool, wanted.source, mount, err)
                     : add_file_system(platform, submission, wanted.source, mount, err);
    return result < 0 ? dt_wrap(err, "mounting %.300s", wanted.source) : 0;
}

int oci_add_mounts(struct platform *platform, const struct submission *submission, cJSON *job,
                   struct dt_err *err)
{
    const struct job_extras *extras = &submission->extras;
    if (!extras->mount_count && !submission->results)
        return 0;
    cJSON *list = cJSON_AddArrayToObject(job, "jobStorageMountConfigurationDetailsList");
    for (size_t i = 0; i < extras->mount_count; i++)
        if (add_mount(platform, submission, extras->mounts[i], list, err) < 0)
            return -1;
    if (!submission->results)
        return 0;
    /* The job's own folder does not exist yet. */
    struct storage_mount results = {path_parent(platform->pool, submission->results),
                                    OCI_RESULTS_MOUNT};
    return add_mount(platform, submission, results, list, err);
}
