#include "storage/google.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/rsa.h"
#include "common/spawn.h"
#include "common/text.h"
#include "storage/json.h"
#include "storage/store.h"

#define TOKEN_URL "https://oauth2.googleapis.com/token"
#define ACCESS_TOKEN "urn%3Aietf%3Aparams%3Aoauth%3Atoken-type%3Aaccess_token"
#define RENEW_EARLY_MS MINUTES(4)
#define CLI_TOKEN_MS MINUTES(5) /* the least that gcloud leaves on one */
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
    const char *type = json_field(json, "type"), *url = json_field(json, "token_uri");
    if (named && !*type)
        return dt_fail(err, DT_EINVAL, NULL, "%s is not a file of Google credentials", path);
    google->token_url = *url ? pool_string(pool, url) : TOKEN_URL;
    google->project = pool_string(pool, json_field(json, "project_id"));
    google->quota_project = pool_string(pool, json_field(json, "quota_project_id"));
    if (text_equal(type, "service_account")) {
        google->email = pool_string(pool, json_field(json, "client_email"));
        google->private_key = pool_string(pool, json_field(json, "private_key"));
    } else if (text_equal(type, "authorized_user")) {
        google->refresh_form = pool_printf(
            pool, "grant_type=refresh_token&client_id=%s&client_secret=%s&refresh_token=%s",
            url_escape(pool, json_field(json, "client_id"), ""),
            url_escape(pool, json_field(json, "client_secret"), ""),
            url_escape(pool, json_field(json, "refresh_token"), ""));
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

static char *url_base64(struct pool *pool, const void *data, size_t size)
{
    const int variant = sodium_base64_VARIANT_URLSAFE_NO_PADDING;
    size_t room = sodium_base64_encoded_len(size, variant);
    return sodium_bin2base64(pool_alloc(pool, room), room, data, size, variant);
}

static char *take_json_text(struct pool *pool, json_t *json)
{
    char *dumped = json_dumps(json, JSON_COMPACT | JSON_ENCODE_ANY);
    char *text = pool_string(pool, dumped ? dumped : "");
    free(dumped);
    json_decref(json);
    return text;
}

static const char *assertion_form(const struct google *google, struct pool *pool,
                                  struct dt_err *err)
{
    static const char header[] = "{\"alg\":\"RS256\",\"typ\":\"JWT\"}";
    json_int_t now = time(NULL) - 10;
    const char *claims =
        take_json_text(pool, json_pack("{ss ss ss sI sI}", "iss", google->email, "scope",
                                       "https://www.googleapis.com/auth/cloud-platform", "aud",
                                       TOKEN_URL, "iat", now, "exp", now + 3600));
    const char *text = pool_printf(pool, "%s.%s", url_base64(pool, header, strlen(header)),
                                   url_base64(pool, claims, strlen(claims)));
    uint8_t *signature;
    int size = google_sign(google->private_key, text, pool, &signature, err);
    return size < 0 ? NULL
                    : pool_printf(pool, "grant_type=%s&assertion=%s.%s",
                                  "urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Ajwt-bearer", text,
                                  url_base64(pool, signature, (size_t)size));
}

/* One that comes with little life left still serves a while, or each use would fetch another. */
static void set_life(struct google_token *token, int64_t life_ms)
{
    token->expires_at = clock_after(life_ms);
    token->renew_at = clock_after(MAX(life_ms - RENEW_EARLY_MS, life_ms / 5));
}

/* Leaves the token's life as it is if the reply does not say. */
static int read_token(struct pool *pool, const struct web_reply *reply, struct google_token *token,
                      struct dt_err *err)
{
    AUTO(json_release) json_t *json = json_from(&reply->body);
    if (!web_succeeded(reply) || !*json_field(json, "access_token"))
        return store_refusal(reply, err);
    json_int_t seconds = json_integer_value(json_object_get(json, "expires_in"));
    token->text = pool_string(pool, json_field(json, "access_token"));
    if (seconds > 0)
        set_life(token, SECONDS(MIN(seconds, INT32_MAX)));
    return 0;
}

static int exchange(struct pool *pool, const char *url, const char *form,
                    struct google_token *token, struct dt_err *err)
{
    AUTO(web_close) struct web web = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct web_request request = {"POST", url, .size = strlen(form), .text = form};
    strings_add(pool, &request.headers, "Content-Type: application/x-www-form-urlencoded");
    if (web_call(&web, &request, &reply, err) < 0 || read_token(pool, &reply, token, err) < 0)
        return dt_wrap(err, "getting a token from Google");
    return 0;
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
           read_token(pool, &reply, &google->token, &ignored) == 0;
}

static bool ask_gcloud(struct google *google)
{
    AUTO(captured_free) struct captured result = {0};
    if (spawn_capture((char *[]){"gcloud", "auth", "print-access-token", NULL}, "", 0, MINUTES(1),
                      &result, &(struct dt_err){0}) < 0 ||
        result.exit_code)
        return false;
    google->token.text = pool_string(google->pool, text_trim(buf_text(&result.output)));
    set_life(&google->token, CLI_TOKEN_MS);
    return true;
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
    if (google->email || google->refresh_form) {
        const char *form =
            google->email ? assertion_form(google, google->pool, err) : google->refresh_form;
        return form ? exchange(google->pool, google->token_url, form, &google->token, err) : -1;
    }
    bool is_emulated = env_own("STORAGE_EMULATOR_HOST") && !env_own("GCE_METADATA_HOST");
    if (!is_emulated && (ask_metadata(google) || ask_gcloud(google)))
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
    const char *start = take_json_text(
        pool, json_string(pool_printf(pool, "projects/_/buckets/%s/objects/%s", bucket, prefix)));
    const char *options = take_json_text(
        pool, json_pack("{s{s[{ss s[s] s{ss}}]}}", "accessBoundary", "accessBoundaryRules",
                        "availableResource",
                        pool_printf(pool, "//storage.googleapis.com/projects/_/buckets/%s", bucket),
                        "availablePermissions", pool_printf(pool, "inRole:roles/%s", role),
                        "availabilityCondition", "expression",
                        pool_printf(pool, "resource.name.startsWith(%s)", start)));
    if (!*start || !*options)
        return dt_fail(err, DT_EINVAL, NULL, "its name is not UTF-8");
    const char *form = pool_printf(
        pool, "%s&subject_token=%s&options=%s",
        "grant_type=urn%3Aietf%3Aparams%3Aoauth%3Agrant-type%3Atoken-exchange"
        "&subject_token_type=" ACCESS_TOKEN "&requested_token_type=" ACCESS_TOKEN,
        url_escape(pool, narrow.text, ""), url_escape(pool, url_escape(pool, options, "/"), ""));
    if (*narrow.text &&
        exchange(pool,
                 path_join(pool, google_endpoint(pool, "https://sts.googleapis.com"), "v1/token"),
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
