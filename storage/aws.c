#include "storage/aws.h"

#include <sodium.h>
#include <string.h>
#include <strings.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/spawn.h"
#include "common/text.h"
#include "common/words.h"
#include "storage/internal.h"
#include "storage/json.h"

#define HELPER_PATIENCE_MS MINUTES(2)
#define METADATA_PATIENCE_MS SECONDS(1)

int aws_profile_read(struct pool *pool, struct aws_profile *profile, struct dt_err *err)
{
    const char *folder = path_join(pool, env_own_or("HOME", "/"), ".aws");
    profile->name = env_own_or("AWS_PROFILE", env_own_or("AWS_DEFAULT_PROFILE", "default"));
    profile->section = text_equal(profile->name, "default")
                           ? profile->name
                           : pool_printf(pool, "profile %s", profile->name);
    if (ini_read(pool,
                 env_own_or("AWS_SHARED_CREDENTIALS_FILE", path_join(pool, folder, "credentials")),
                 &profile->credentials, err) < 0)
        return -1;
    return ini_read(pool, env_own_or("AWS_CONFIG_FILE", path_join(pool, folder, "config")),
                    &profile->config, err);
}

static const char *aws_setting(const struct aws_profile *profile, const char *name)
{
    const char *value = ini_get(&profile->credentials, profile->name, name);
    return value ? value : ini_get(&profile->config, profile->section, name);
}

const char *aws_region(const struct aws_profile *profile)
{
    const char *own = aws_setting(profile, "region");
    return env_own_or("AWS_REGION", env_own_or("AWS_DEFAULT_REGION", own ? own : "us-east-1"));
}

const char *aws_endpoint(struct pool *pool, const struct aws_profile *profile, const char *service)
{
    return env_own_or(pool_printf(pool, "AWS_ENDPOINT_URL_%s", service),
                      env_own_or("AWS_ENDPOINT_URL", aws_setting(profile, "endpoint_url")));
}

static int adopt(struct pool *pool, const char *key_id, const char *secret, const char *token,
                 const char *expiration, struct aws_credentials *found, struct dt_err *err)
{
    if (!*key_id || !secret || !*secret)
        return dt_fail(err, DT_EDENIED, NULL,
                       "AWS credentials need both a key's id and its secret");
    *found = (struct aws_credentials){text_trim(pool_string(pool, key_id)),
                                      text_trim(pool_string(pool, secret)),
                                      text_trim(pool_string(pool, token ? token : "")),
                                      expiration ? time_from_iso(expiration) : 0};
    return 0;
}

static int adopt_json(struct pool *pool, const struct buf *text, const char *token_key,
                      struct aws_credentials *found, struct dt_err *err)
{
    AUTO(json_release) json_t *json = json_from(text);
    return adopt(pool, json_field(json, "AccessKeyId"), json_field(json, "SecretAccessKey"),
                 json_field(json, token_key), json_field(json, "Expiration"), found, err);
}

/* The official CLI knows all about single sign-on and roles. */
static int ask_helper(struct pool *pool, const struct aws_profile *profile,
                      struct aws_credentials *found, struct dt_err *err)
{
    const char *process = aws_setting(profile, "credential_process");
    struct strings argv = {0};
    if (process && text_split_words(pool, process, &argv, err) < 0)
        return -1;
    if (!argv.count)
        STRINGS_ADD(pool, &argv, "aws", "configure", "export-credentials", "--profile",
                    profile->name, "--format", "process");
    AUTO(captured_free) struct captured result = {0};
    if (spawn_capture(argv.items, "", 0, HELPER_PATIENCE_MS, &result, err) < 0)
        return -1;
    if (result.exit_code)
        return dt_fail(err, DT_EDENIED, NULL, "%s failed: %.300s", argv.items[0],
                       text_trim(buf_text(&result.errors)));
    return adopt_json(pool, &result.output, "SessionToken", found, err);
}

static int ask_container(struct pool *pool, const char *url, struct aws_credentials *found,
                         struct dt_err *err)
{
    AUTO(web_close) struct web web = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    AUTO(buf_free) struct buf token = {0};
    const char *file = env_own("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    struct web_request request = {.url = url};
    if (file && file_read_text(file, 64 * KIB, &token, err) < 0)
        return -1;
    const char *proof =
        file ? text_trim(buf_text(&token)) : env_own("AWS_CONTAINER_AUTHORIZATION_TOKEN");
    if (proof)
        strings_add(pool, &request.headers, pool_printf(pool, "Authorization: %s", proof));
    if (web_call(&web, &request, &reply, err) < 0)
        return -1;
    return web_succeeded(&reply) ? adopt_json(pool, &reply.body, "Token", found, err)
                                 : store_refusal(&reply, err);
}

bool aws_read_metadata(const char *path, struct buf *out)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(web_close) struct web web = {.patience_ms = METADATA_PATIENCE_MS};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct dt_err ignored;
    if (strcasecmp(env_own_or("AWS_EC2_METADATA_DISABLED", ""), "true") == 0)
        return false;
    const char *base = env_own_or("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://169.254.169.254");
    base = pool_copy(&pool, base, strlen(base) - text_ends_with(base, "/"));
    struct web_request request = {"PUT", .url = path_join(&pool, base, "latest/api/token")};
    strings_add(&pool, &request.headers, "X-aws-ec2-metadata-token-ttl-seconds: 60");
    if (web_send(&web, &request, &reply, &ignored) < 0 || !web_succeeded(&reply))
        return false;
    request = (struct web_request){.url = pool_printf(&pool, "%s/latest/meta-data/%s", base, path)};
    strings_add(&pool, &request.headers,
                pool_printf(&pool, "X-aws-ec2-metadata-token: %s", buf_text(&reply.body)));
    if (web_send(&web, &request, &reply, &ignored) < 0 || !web_succeeded(&reply))
        return false;
    buf_add(out, buf_text(&reply.body), reply.body.len);
    return true;
}

/* Anywhere but on an instance that has a role, this finds nothing. */
static void ask_instance(struct pool *pool, struct aws_credentials *found)
{
    AUTO(buf_free) struct buf role = {0};
    AUTO(buf_free) struct buf keys = {0};
    const char *roles = "iam/security-credentials/";
    if (aws_read_metadata(roles, &role) &&
        aws_read_metadata(pool_printf(pool, "%s%s", roles, text_trim(buf_text(&role))), &keys))
        adopt_json(pool, &keys, "Token", found, &(struct dt_err){0});
}

int aws_credentials_find(struct pool *pool, const struct aws_profile *profile,
                         struct aws_credentials *found, struct dt_err *err)
{
    *found = (struct aws_credentials){"", "", "", 0};
    if (env_own("AWS_ACCESS_KEY_ID"))
        return adopt(pool, env_own("AWS_ACCESS_KEY_ID"), env_own("AWS_SECRET_ACCESS_KEY"),
                     env_own("AWS_SESSION_TOKEN"), env_own("AWS_CREDENTIAL_EXPIRATION"), found,
                     err);
    static const char *const for_helpers[] = {"role_arn", "sso_session", "sso_start_url",
                                              "login_session", "credential_process"};
    for (size_t i = 0; i < COUNT_OF(for_helpers); i++)
        if (aws_setting(profile, for_helpers[i]))
            return ask_helper(pool, profile, found, err) < 0
                       ? dt_wrap(err, "AWS profile '%s'", profile->name)
                       : 0;
    if (aws_setting(profile, "aws_access_key_id"))
        return adopt(pool, aws_setting(profile, "aws_access_key_id"),
                     aws_setting(profile, "aws_secret_access_key"),
                     aws_setting(profile, "aws_session_token"), NULL, found, err);
    if (!text_equal(profile->name, "default"))
        return dt_fail(err, DT_EDENIED, NULL, "AWS profile '%s' has no credentials", profile->name);
    const char *relative = env_own("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *url = relative ? pool_printf(pool, "http://169.254.170.2%s", relative)
                               : env_own("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    if (url)
        return ask_container(pool, url, found, err);
    ask_instance(pool, found);
    return 0;
}

char *aws_signature(struct pool *pool, const char *secret, const char *scope, const char *text)
{
    const char *first_key = pool_printf(pool, "AWS4%s", secret);
    struct strings steps = {0};
    for (char *rest = pool_string(pool, scope); rest;)
        strings_add(pool, &steps, text_split(&rest, '/'));
    strings_add(pool, &steps, text);
    uint8_t key[crypto_auth_hmacsha256_BYTES];
    for (size_t i = 0; i < steps.count; i++) {
        crypto_auth_hmacsha256_state state;
        crypto_auth_hmacsha256_init(&state, i ? key : (const uint8_t *)first_key,
                                    i ? sizeof key : strlen(first_key));
        crypto_auth_hmacsha256_update(&state, (uint8_t *)steps.items[i], strlen(steps.items[i]));
        crypto_auth_hmacsha256_final(&state, key);
    }
    return text_hex(pool, key, sizeof key);
}
