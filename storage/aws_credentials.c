/* Where AWS's credentials are looked for, in botocore's order. */
#include "storage/aws.h"

#include <string.h>
#include <strings.h>
#include <time.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/spawn.h"
#include "common/text.h"
#include "common/words.h"
#include "storage/internal.h"
#include "storage/json.h"
#include "storage/xml.h"

#define HELPER_PATIENCE_MS MINUTES(2)
#define METADATA_PATIENCE_MS SECONDS(1)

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

static int run_helper(struct pool *pool, struct strings argv, struct aws_credentials *found,
                      struct dt_err *err)
{
    AUTO(captured_free) struct captured result = {0};
    if (spawn_capture(argv.items, "", 0, HELPER_PATIENCE_MS, &result, err) < 0)
        return -1;
    if (result.exit_code)
        return dt_fail(err, DT_EDENIED, NULL, "%s failed: %.300s", argv.items[0],
                       text_trim(buf_text(&result.errors)));
    return adopt_json(pool, &result.output, "SessionToken", found, err);
}

/* The official CLI knows all about single sign-on and roles. */
static int ask_cli(struct pool *pool, const struct aws_profile *profile,
                   struct aws_credentials *found, struct dt_err *err)
{
    struct strings argv = {0};
    STRINGS_ADD(pool, &argv, "aws", "configure", "export-credentials", "--profile", profile->name,
                "--format", "process");
    if (run_helper(pool, argv, found, err) == 0)
        return 0;
    dt_err_hint(err, "roles and single sign-on need the AWS CLI 2.9, and `aws login` 2.32");
    return -1;
}

static int ask_process(struct pool *pool, const char *command, struct aws_credentials *found,
                       struct dt_err *err)
{
    struct strings argv = {0};
    if (text_split_words(pool, command, &argv, err) < 0)
        return -1;
    return argv.count ? run_helper(pool, argv, found, err)
                      : dt_fail(err, DT_EINVAL, NULL, "its credential_process names no program");
}

/* One call, which needs no signature: a container on EKS has no CLI to make it. */
static int assume_web_identity(struct pool *pool, const struct aws_profile *profile,
                               const char *file, struct aws_credentials *found, struct dt_err *err)
{
    const char *role = env_own_or("AWS_ROLE_ARN", aws_setting(profile, "role_arn"));
    const char *session =
        env_own_or("AWS_ROLE_SESSION_NAME", aws_setting(profile, "role_session_name"));
    const char *endpoint = aws_endpoint(pool, profile, "STS");
    AUTO(buf_free) struct buf token = {0};
    if (!role)
        return dt_fail(err, DT_EINVAL, "AWS_ROLE_ARN, or role_arn in the profile",
                       "there is a web identity token, but no role to assume with it");
    if (file_read_text(file, 64 * KIB, &token, err) < 0)
        return -1;
    const char *form = pool_printf(
        pool,
        "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn=%s&RoleSessionName=%s"
        "&WebIdentityToken=%s",
        url_escape(pool, role, ""),
        session ? url_escape(pool, session, "")
                : pool_printf(pool, "dtrain-%lld", (long long)time(NULL)),
        url_escape(pool, text_trim(buf_text(&token)), ""));
    AUTO(web_close) struct web web = {0};
    AUTO(web_reply_free) struct web_reply reply = {0};
    struct web_request request = {
        "POST",
        endpoint ? endpoint
                 : pool_printf(pool, "https://%s/", aws_host(pool, "sts", aws_region(profile))),
        .size = strlen(form), .text = form};
    request.content_type = FORM_TYPE;
    if (web_call(&web, &request, &reply, err) < 0 ||
        (!web_succeeded(&reply) && store_refusal(&reply, err) < 0))
        return dt_wrap(err, "assuming %s", role);
    const struct xml *keys =
        xml_find(xml_parse(pool, &reply.body), "AssumeRoleWithWebIdentityResult/Credentials");
    return adopt(pool, xml_text(keys, "AccessKeyId"), xml_text(keys, "SecretAccessKey"),
                 xml_text(keys, "SessionToken"), xml_text(keys, "Expiration"), found, err);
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

static bool has_keys(const struct ini *file, const char *section)
{
    return section && ini_get(file, section, "aws_access_key_id");
}

/* One file's key is never paired with the other's secret or token. */
static int adopt_keys(struct pool *pool, const struct ini *file, const char *section,
                      struct aws_credentials *found, struct dt_err *err)
{
    return adopt(pool, ini_get(file, section, "aws_access_key_id"),
                 ini_get(file, section, "aws_secret_access_key"),
                 ini_get(file, section, "aws_session_token"), NULL, found, err);
}

/* Finding none is no error. */
static int ask_profile(struct pool *pool, const struct aws_profile *profile,
                       struct aws_credentials *found, struct dt_err *err)
{
    const char *own_file = aws_setting(profile, "web_identity_token_file");
    const char *token_file = env_own_or("AWS_WEB_IDENTITY_TOKEN_FILE", own_file);
    const char *process = aws_setting(profile, "credential_process");
    if (aws_setting(profile, "role_arn") && !own_file)
        return ask_cli(pool, profile, found, err);
    if (token_file)
        return assume_web_identity(pool, profile, token_file, found, err);
    if (aws_setting(profile, "sso_account_id") || aws_setting(profile, "sso_role_name"))
        return ask_cli(pool, profile, found, err);
    if (has_keys(&profile->credentials, profile->name))
        return adopt_keys(pool, &profile->credentials, profile->name, found, err);
    if (aws_setting(profile, "login_session"))
        return ask_cli(pool, profile, found, err);
    if (process)
        return ask_process(pool, process, found, err);
    return has_keys(&profile->config, profile->section)
               ? adopt_keys(pool, &profile->config, profile->section, found, err)
               : 0;
}

int aws_credentials_find(struct pool *pool, const struct aws_profile *profile,
                         struct aws_credentials *found, struct dt_err *err)
{
    *found = (struct aws_credentials){"", "", "", 0};
    if (env_own("AWS_ACCESS_KEY_ID"))
        return adopt(pool, env_own("AWS_ACCESS_KEY_ID"), env_own("AWS_SECRET_ACCESS_KEY"),
                     env_own("AWS_SESSION_TOKEN"), env_own("AWS_CREDENTIAL_EXPIRATION"), found,
                     err);
    /* A mistyped name must not fall back on another identity. */
    if (!profile->section && !text_equal(profile->name, "default") &&
        !strings_contain(&profile->credentials.sections, profile->name))
        return dt_fail(err, DT_EDENIED, "`aws configure list-profiles`",
                       "AWS profile '%s' has no credentials, as neither of AWS's files has it",
                       profile->name);
    if (ask_profile(pool, profile, found, err) < 0)
        return dt_wrap(err, "AWS profile '%s'", profile->name);
    if (*found->key_id)
        return 0;
    const char *relative = env_own("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *url = relative ? pool_printf(pool, "http://169.254.170.2%s", relative)
                               : env_own("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    if (url)
        return ask_container(pool, url, found, err);
    ask_instance(pool, found);
    return 0;
}
