/* Sources of data: their addresses, their credentials, and their replies, a reply a part. */
#include <stdlib.h>

#include "common/files.h"
#include "common/text.h"
#include "lib/checkpoint/manifest.h"
#include "storage/aws.h"
#include "storage/bucket_checkpoints.h"
#include "storage/data_set.h"
#include "storage/download.h"
#include "storage/google.h"
#include "tests/fuzz/targets.h"

static bool list_source(struct trial *trial, const char *address)
{
    struct strings warnings = {0};
    Dt__DataSet *set = data_set_parse(trial->pool, address, trial->err);
    AUTO(store_close) struct store *store = store_open(address, trial->err);
    REQUIRE(set && store);
    if (!judged(trial, data_set_list(trial->pool, store, set, &warnings, trial->err) == 0))
        return false;
    for (size_t i = 0; i < set->n_objects; i++) {
        const Dt__Object *object = set->objects[i];
        REQUIRE(path_stays_inside(object->path) && data_set_find(set, object->path) == object);
    }
    return true;
}

static bool fuzz_s3_listing(struct trial *trial)
{
    return list_source(trial, "s3://bucket/data");
}

static bool fuzz_gcs_listing(struct trial *trial)
{
    return list_source(trial, "gs://bucket/data");
}

static bool fuzz_hub_listing(struct trial *trial)
{
    return list_source(trial, "hf://datasets/owner/name");
}

static bool fuzz_web_probe(struct trial *trial)
{
    return list_source(trial, "http://web.invalid/data.bin");
}

static int count_bytes(void *total, const char *data, size_t size, struct dt_err *err)
{
    (void)data, (void)err;
    *(size_t *)total += size;
    return 0;
}

/* However the server answers and breaks off, no more than the range may be written. */
static bool fuzz_web_download(struct trial *trial)
{
    AUTO(web_close) struct web web = {0};
    Dt__Object object = DT__OBJECT__INIT;
    object.url = "http://web.invalid/data.bin";
    object.etag = "tag";
    object.size = 16;
    size_t total = 0;
    struct download download = {&web, .object = &object, .offset = 4, .length = 8,
                                .to = {count_bytes, &total}};
    bool is_whole = judged(trial, download_range(&download, trial->err) == 0);
    REQUIRE(is_whole ? total == download.length : total <= download.length);
    return is_whole;
}

static bool fuzz_bucket_index(struct trial *trial)
{
    AUTO(store_close) struct store *store = store_open_bucket("gs://bucket/run", trial->err);
    const Dt__BucketIndex *index =
        bucket_index_read(&(struct bucket_access){.store = store}, false, trial->pool, trial->err);
    for (size_t i = 0; index && i < index->n_versions; i++)
        REQUIRE(manifest_check(index->versions[i], trial->err) == 0);
    return judged(trial, index) && bucket_index_newest(index);
}

static bool fuzz_data_address(struct trial *trial)
{
    const char *text = next_text(trial);
    const Dt__DataSet *set = data_set_parse(trial->pool, text, trial->err);
    if (!judged(trial, set) || !set)
        return false;
    REQUIRE(*set->source && strstr(text, set->source) && !strchr(set->destination, ':'));
    if (!store_is_address(set->source))
        return false;
    AUTO(store_close) struct store *store = store_open(set->source, trial->err);
    REQUIRE(store && !text_ends_with(store->prefix, "/"));
    return true;
}

/* gcloud's file, then the token service's reply. */
static bool fuzz_google_credentials(struct trial *trial)
{
    struct google google = {.pool = trial->pool};
    const char *folder = google_config_folder(trial->pool);
    REQUIRE(folder_make(folder, 0700, trial->err) == 0);
    const char *path =
        next_as_file(trial, path_join(trial->pool, folder, "application_default_credentials.json"));
    bool is_found = judged(trial, google_get_token(&google, trial->err) == 0);
    REQUIRE(path_remove(path, trial->err) == 0 && (!is_found || google.token.text));
    return is_found && *google.token.text;
}

/* AWS's config file, then what a credential process prints, or a metadata service answers. */
static bool fuzz_aws_credentials(struct trial *trial)
{
    struct aws_profile profile = {0};
    struct aws_credentials found = {0};
    const char *key_id = pool_string(trial->pool, getenv("AWS_ACCESS_KEY_ID"));
    REQUIRE(folder_make(".aws", 0700, trial->err) == 0 && unsetenv("AWS_ACCESS_KEY_ID") == 0);
    const char *path = next_as_file(trial, ".aws/config");
    bool is_found =
        judged(trial, aws_profile_read(trial->pool, &profile, trial->err) == 0 &&
                          aws_credentials_find(trial->pool, &profile, &found, trial->err) == 0);
    REQUIRE(path_remove(path, trial->err) == 0 && setenv("AWS_ACCESS_KEY_ID", key_id, 1) == 0);
    REQUIRE(!is_found || (found.key_id && found.secret && found.token));
    return is_found && *found.key_id;
}

const struct target storage_targets[] = {
    TARGET(s3_listing),      TARGET(gcs_listing),
    TARGET(hub_listing),     TARGET(web_probe),
    TARGET(web_download),    TARGET(bucket_index),
    TARGET(data_address),    TARGET(google_credentials),
    TARGET(aws_credentials), {0},
};
