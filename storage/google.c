#include "storage/google.h"

#include <string.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/text.h"
#include "common/web/rsa.h"
#include "storage/google_login.h"
#include "storage/json.h"

#define METADATA_PATIENCE_MS SECONDS(2)

const char *google_config_folder(struct pool *pool)
{
    return env_own("CLOUDSDK_CONFIG") ? env_own("CLOUDSDK_CONFIG")
                                      : path_join(pool, env_own_or("HOME", "/"), ".config/gcloud");
}

int google_read_file(struct google *google, struct dt_err *err)
{
    struct pool *pool = google->pool;
    if (google->has_looked)
        return 0;
    const char *named = env_own("GOOGLE_APPLICATION_CREDENTIALS");
    const char *folder = google_config_folder(pool);
    const char *path =
        named ? named : path_join(pool, folder, "application_default_credentials.json");
    AUTO(buf_free) struct buf text = {0};
    if ((named || file_exists(path)) && file_read_text(path, MIB, &text, err) < 0)
        return -1;
    AUTO(json_release) json_t *json = json_from(&text);
    const char *type = json_field(json, "type");
    if (named && !*type)
        return dt_fail(err, DT_EINVAL, NULL, "%s is not a file of Google credentials", path);
    google->file = *type ? pool_string(pool, buf_text(&text)) : NULL;
    google->project = pool_string(pool, json_field(json, "project_id"));
    google->quota_project = pool_string(pool, json_field(json, "quota_project_id"));
    if (text_equal(type, "service_account")) {
        google->email = pool_string(pool, json_field(json, "client_email"));
        google->private_key = pool_string(pool, json_field(json, "private_key"));
    }
    google->has_looked = true;
    return 0;
}

int google_sign(const char *private_key, const char *text, struct pool *pool, uint8_t **signature,
                struct dt_err *err)
{
    int size = rsa_sign(private_key, text, pool, signature);
    return size < 0 ? dt_fail(err, DT_EINVAL, NULL, "the service account's private key is unusable")
                    : size;
}

static bool ask_metadata(struct google *google)
{
    struct pool *pool = google->pool;
    AUTO(web_close) struct web web = {.patience_ms = METADATA_PATIENCE_MS};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct dt_err ignored;
    struct web_request request = {
        .url = pool_printf(pool,
                           "http://%s/computeMetadata/v1/instance/service-accounts/default/token",
                           env_own_or("GCE_METADATA_HOST", "metadata.google.internal"))};
    strings_add(pool, &request.headers, "Metadata-Flavor: Google");
    return web_send(&web, &request, &reply, &ignored) == 0 &&
           login_read_token(pool, &reply, &google->token, &ignored) == 0;
}

bool google_token_is_fresh(const struct google_token *token)
{
    return token->text && clock_ms() < token->renew_at;
}

int google_get_token(struct google *google, struct dt_err *err)
{
    if (google_token_is_fresh(&google->token))
        return 0;
    if (google_read_file(google, err) < 0)
        return -1;
    if (google->file)
        return login_with_file(google->pool, google->file, &google->token, err);
    bool is_emulated = env_own("STORAGE_EMULATOR_HOST") && !env_own("GCE_METADATA_HOST");
    if (!is_emulated &&
        (ask_metadata(google) ||
         login_with_gcloud(google->pool, (char *[]){"gcloud", "auth", "print-access-token", NULL},
                           &google->token, &(struct dt_err){0}) == 0))
        return 0;
    if (google->token.text && *google->token.text)
        return dt_fail(err, DT_EUNAVAILABLE, NULL, "cannot renew the token for Google");
    google->token = (struct google_token){"", NEVER, NEVER};
    return 0;
}

int google_narrow_token(struct google *google, const char *role, const char *bucket,
                        const char *prefix, struct google_token *token, struct dt_err *err)
{
    struct pool *pool = google->pool;
    /* It lasts no longer than the token that it is made from, so that one must be new. */
    if (google->token.text && *google->token.text)
        google->token.renew_at = 0;
    if (google_get_token(google, err) < 0)
        return -1;
    struct google_token narrow = google->token;
    const char *start = json_take_text(
        pool, json_string(pool_printf(pool, "projects/_/buckets/%s/objects/%s", bucket, prefix)));
    const char *options = json_take_text(
        pool, json_pack("{s{s[{ss s[s] s{ss}}]}}", "accessBoundary", "accessBoundaryRules",
                        "availableResource",
                        pool_printf(pool, "//storage.googleapis.com/projects/_/buckets/%s", bucket),
                        "availablePermissions", pool_printf(pool, "inRole:roles/%s", role),
                        "availabilityCondition", "expression",
                        pool_printf(pool, "resource.name.startsWith(%s)", start)));
    if (!*start || !*options)
        return dt_fail(err, DT_EINVAL, NULL, "its name is not UTF-8");
    const char *form =
        pool_printf(pool, "%s&subject_token_type=%s&subject_token=%s&options=%s", EXCHANGE_FORM,
                    ACCESS_TOKEN_TYPE, url_escape(pool, narrow.text, ""),
                    url_escape(pool, url_escape(pool, options, "/"), ""));
    if (*narrow.text &&
        login_exchange(
            pool, path_join(pool, google_endpoint(pool, "https://sts.googleapis.com"), "v1/token"),
            form, &narrow, err) < 0)
        return -1;
    *token = narrow;
    return 0;
}

const char *google_endpoint(struct pool *pool, const char *real)
{
    const char *host = env_own("STORAGE_EMULATOR_HOST");
    if (!host)
        return real;
    return pool_printf(pool, "%s%.*s", strstr(host, "://") ? "" : "http://",
                       (int)(strlen(host) - text_ends_with(host, "/")), host);
}
