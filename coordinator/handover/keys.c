/* The credentials that a stand-in needs, and no others. */
#include "coordinator/handover/internal.h"

#include <string.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/spawn.h"
#include "common/text.h"
#include "coordinator/runs/record.h"
#include "storage/aws.h"
#include "storage/google.h"
#include "storage/hub_token.h"

#define RUN_KEY "ssh-key"
#define KEYGEN_MS SECONDS(30)

static void lend(struct stand_in *stand_in, const char *name, const char *value)
{
    if (value && *value)
        env_set(&stand_in->pool, &stand_in->keys, name, "%s", value);
}

static void name_key(struct stand_in *stand_in, const char *words)
{
    if (!strings_contain(&stand_in->key_names, words))
        strings_add(&stand_in->pool, &stand_in->key_names, words);
}

static int lend_aws(struct stand_in *stand_in, struct dt_err *err)
{
    struct pool *pool = &stand_in->pool;
    struct aws_profile profile = {0};
    struct aws_credentials own;
    if (aws_profile_read(pool, &profile, err) < 0 ||
        aws_credentials_find(pool, &profile, &own, err) < 0)
        return -1;
    if (*own.token)
        return dt_fail(err, DT_EDENIED, "AWS_PROFILE with an access key, or no --supervisor",
                       "your AWS credentials are temporary, and would run out while the "
                       "supervisor needs them");
    struct strings env = env_own_list(pool);
    for (size_t i = 0; i < env.count; i++)
        if (text_after(env.items[i], "AWS_ENDPOINT_URL"))
            lend(stand_in, pool_copy(pool, env.items[i], env_name_length(env.items[i])),
                 strchr(env.items[i], '=') + 1);
    lend(stand_in, "AWS_ENDPOINT_URL_S3", aws_endpoint(pool, &profile, "S3"));
    lend(stand_in, "AWS_REGION", aws_region(&profile));
    lend(stand_in, "AWS_EC2_METADATA_DISABLED", "true");
    lend(stand_in, "AWS_ACCESS_KEY_ID", own.key_id);
    lend(stand_in, "AWS_SECRET_ACCESS_KEY", own.secret);
    if (*own.key_id)
        name_key(stand_in, pool_printf(pool, "your AWS access key %s", own.key_id));
    return 0;
}

static int lend_google(struct stand_in *stand_in, struct dt_err *err)
{
    struct google google = {.pool = &stand_in->pool};
    if (google_get_token(&google, err) < 0)
        return -1;
    if (!google.file && *google.token.text)
        return dt_fail(err, DT_EDENIED, "`gcloud auth application-default login`",
                       "your Google credentials are in no file that the supervisor could be given");
    lend(stand_in, "STORAGE_EMULATOR_HOST", env_own("STORAGE_EMULATOR_HOST"));
    if ((stand_in->google_file = google.file))
        name_key(stand_in, "your Google credentials");
    return 0;
}

static void lend_hub(struct stand_in *stand_in)
{
    const char *endpoint = env_own_or("HF_ENDPOINT", HUB_URL);
    const char *token = hub_token_find(&stand_in->pool, endpoint).text;
    lend(stand_in, "HF_ENDPOINT", endpoint);
    lend(stand_in, "HF_TOKEN", token);
    if (*token)
        name_key(stand_in, "your Hugging Face token");
}

static int lend_for_store(struct stand_in *stand_in, const char *address, struct dt_err *err)
{
    if (text_after(address, "hf://"))
        lend_hub(stand_in);
    if (text_after(address, "gs://"))
        return lend_google(stand_in, err);
    return text_after(address, "s3://") ? lend_aws(stand_in, err) : 0;
}

static int lend_for_provider(struct stand_in *stand_in, const struct provider_ops *ops,
                             struct dt_err *err)
{
    struct pool *pool = &stand_in->pool;
    if (!ops->marketplace.key_variable) /* a cloud's key is that of its buckets */
        return ops->bucket ? lend_aws(stand_in, err) : 0;
    struct strings keys = ops->account_keys(pool);
    if (keys.count > 1)
        return dt_fail(err, DT_EDENIED,
                       pool_printf(pool, "%s with a key that needs no second factor",
                                   ops->marketplace.key_variable),
                       "your session at %s would run out while the supervisor needs it", ops->name);
    lend(stand_in, ops->marketplace.url_variable, env_own(ops->marketplace.url_variable));
    lend(stand_in, ops->marketplace.key_variable, keys.count ? keys.items[0] : NULL);
    if (keys.count)
        name_key(stand_in, pool_printf(pool, "your %s key", ops->name));
    return 0;
}

int keys_gather(struct stand_in *stand_in, const struct cluster *cluster,
                const Dt__StoredData *data, struct dt_err *err)
{
    EACH_PROVIDER (provider, cluster)
        if (lend_for_provider(stand_in, provider->ops, err) < 0)
            return -1;
    for (size_t i = 0; i < data->n_sets; i++)
        if (lend_for_store(stand_in, data->sets[i]->source, err) < 0)
            return -1;
    if (lend_for_store(stand_in, data->store, err) < 0)
        return -1;
    name_key(stand_in, "a new SSH key that opens only this run's machines");
    return 0;
}

static int write_secret(const char *folder, const char *name, const char *text, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    return file_replace(path_join(&pool, folder, name), text, strlen(text), 0600, SURVIVES_CRASH,
                        err);
}

static int copy_secret(const char *from, const char *folder, const char *name, struct dt_err *err)
{
    AUTO(buf_free) struct buf text = {0};
    return file_read(from, MIB, &text, err) < 0 ? -1
                                                : write_secret(folder, name, buf_text(&text), err);
}

int keys_write(const struct stand_in *stand_in, const char *run_key, const char *folder,
               struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf script = {0};
    for (size_t i = 0; i < stand_in->keys.count; i++)
        buf_printf(&script, "export %s\n", text_shell_quote(&pool, stand_in->keys.items[i]));
    if (stand_in->google_file)
        buf_add_text(&script,
                     "export GOOGLE_APPLICATION_CREDENTIALS=\"$PWD/" THEIR_KEYS "/google.json\"\n");
    if (folder_make(folder, 0700, err) < 0 || copy_secret(run_key, folder, RUN_KEY, err) < 0 ||
        copy_secret(pool_printf(&pool, "%s.pub", run_key), folder, RUN_KEY ".pub", err) < 0 ||
        (stand_in->google_file &&
         write_secret(folder, "google.json", stand_in->google_file, err) < 0))
        return -1;
    return write_secret(folder, "variables", buf_text(&script), err);
}

const char *run_key_path(const struct run *run)
{
    return record_path(run->pool, run->id, RUN_KEY);
}

const char *run_key_make(const struct run *run, struct dt_err *err)
{
    char *path = (char *)run_key_path(run);
    char *argv[] = {"ssh-keygen", "-q",     "-t", "ed25519", "-N", "",
                    "-C",         "dtrain", "-f", path,      NULL};
    AUTO(captured_free) struct captured said = {0};
    if (folder_make(path_parent(run->pool, path), 0700, err) < 0 ||
        spawn_capture(argv, "", 0, KEYGEN_MS, &said, err) < 0)
        return NULL;
    if (said.exit_code == 0)
        return path;
    dt_err_set(err, DT_EFAILED, NULL, "ssh-keygen failed: %.200s",
               text_trim(buf_text(&said.errors)));
    return NULL;
}
