/* ~/.oci/config, and signing with what it names. */
#include <sodium.h>
#include <string.h>
#include <time.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "common/web/rsa.h"
#include "common/web/url.h"
#include "coordinator/platforms/oci/oci.h"

#define DEFAULT_PROFILE "DEFAULT"
#define SETUP_HINT "`oci setup config`, or choose with --oci-config and --oci-profile"

static const char *setting(const struct oci_account *account, const char *name)
{
    const char *value = ini_get(&account->config, account->profile, name);
    return value ? value : ini_get(&account->config, DEFAULT_PROFILE, name);
}

static const char *required(const struct oci_account *account, const char *name, struct dt_err *err)
{
    const char *value = setting(account, name);
    if (!value && !file_exists(account->path))
        dt_err_set(err, DT_EDENIED, SETUP_HINT, "there are no credentials for OCI: %s is missing",
                   account->path);
    else if (!value)
        dt_err_set(err, DT_EDENIED, SETUP_HINT, "%s has no %s under [%s]", account->path, name,
                   account->profile);
    return value;
}

/* A mistyped profile must not fall back on the default one's account. */
static int check_profile(const struct oci_account *account, bool is_from_flag, struct dt_err *err)
{
    struct nearest nearest = {.typed = account->profile};
    for (size_t i = 0; i < account->config.count; i++) {
        if (text_equal(account->config.entries[i].section, account->profile))
            return 0;
        nearest_offer(&nearest, account->config.entries[i].section);
    }
    if (text_equal(account->profile, DEFAULT_PROFILE))
        return 0;
    dt_err_set(err, DT_EDENIED, SETUP_HINT, "%s has no profile [%s]", account->path,
               account->profile);
    if (nearest.best)
        dt_err_hint(err, "%s%s",
                    is_from_flag ? "--oci-profile " : "OCI_CLI_PROFILE=", nearest.best);
    return -1;
}

int oci_open(struct platform *platform, struct dt_err *err)
{
    struct pool *pool = platform->kept_pool;
    struct settings *target = &platform->target;
    struct oci_account *account = platform->state = POOL_NEW(pool, struct oci_account, 1);
    const char *path =
        cloud_variable(pool, (const char *[]){"OCI_CLI_CONFIG_FILE", "OCI_CONFIG_FILE", NULL});
    const char *profile =
        cloud_variable(pool, (const char *[]){"OCI_CLI_PROFILE", "OCI_CONFIG_PROFILE", NULL});
    if (target->oci_config) /* it is remembered, for commands in other folders too */
        path = target->oci_config = path_absolute(pool, path_with_home(pool, target->oci_config));
    if (target->oci_profile)
        profile = target->oci_profile;
    account->path = path_with_home(pool, path ? path : "~/.oci/config");
    account->profile = profile ? profile : DEFAULT_PROFILE;
    if (ini_read(pool, account->path, &account->config, err) < 0 ||
        check_profile(account, target->oci_profile != NULL, err) < 0)
        return -1;
    if (!target->region)
        target->region = cloud_variable(pool, (const char *[]){"OCI_CLI_REGION", NULL});
    if (!target->region && !setting(account, "region"))
        target->region = cloud_variable(pool, (const char *[]){"OCI_REGION", NULL});
    if (!target->region && !(target->region = required(account, "region", err)))
        return -1;
    if (!target->project) /* as in Data Science's own notebooks */
        target->project = cloud_variable(pool, (const char *[]){"PROJECT_OCID", NULL});
    if (!target->compartment)
        target->compartment =
            cloud_variable(pool, (const char *[]){"NB_SESSION_COMPARTMENT_OCID", NULL});
    if (cloud_check_name(target->region, "OCI region", "--region us-ashburn-1", err) < 0)
        return -1;
    return cloud_check_name(target->compartment, "OCI compartment", "--compartment OCID", err);
}

/* A session's token is read each time, as `oci session refresh` replaces it. */
static const char *key_id(const struct oci_account *account, struct pool *pool, struct dt_err *err)
{
    const char *token_file = ini_get(&account->config, account->profile, "security_token_file"),
               *id;
    if (!token_file && !ini_get(&account->config, account->profile, "key_file"))
        token_file = setting(account, "security_token_file");
    if (token_file) {
        AUTO(buf_free) struct buf token = {0};
        if (file_read_text(path_with_home(pool, token_file), 64 * KIB, &token, err) < 0) {
            dt_err_hint(err, "`oci session authenticate`");
            return NULL;
        }
        id = pool_printf(pool, "ST$%s", text_trim(buf_text(&token)));
    } else {
        const char *tenancy = required(account, "tenancy", err),
                   *user = required(account, "user", err),
                   *fingerprint = required(account, "fingerprint", err);
        if (!tenancy || !user || !fingerprint)
            return NULL;
        id = pool_printf(pool, "%s/%s/%s", tenancy, user, fingerprint);
    }
    for (const char *at = id; *at; at++) {
        if (*at <= ' ' || *at > '~' || *at == '"') {
            dt_err_set(err, DT_EDENIED, "write each value bare, with no comment after it",
                       "%s: %s has a space, a quote or an odd character in it", account->path,
                       token_file ? "the security token" : "the tenancy, user or fingerprint");
            return NULL;
        }
    }
    return id;
}

static const char *private_key(struct platform *platform, struct dt_err *err)
{
    struct oci_account *account = platform->state;
    struct pool *pool = platform->kept_pool;
    const char *path = account->key ? NULL : required(account, "key_file", err);
    if (path)
        account->key =
            oci_read_key(pool, path_with_home(pool, path), setting(account, "pass_phrase"), err);
    return account->key;
}

int oci_sign(struct platform *platform, struct pool *pool, struct web_request *request,
             struct dt_err *err)
{
    const char *key = private_key(platform, err),
               *id = key ? key_id(platform->state, pool, err) : NULL;
    struct url url;
    if (!id || url_parse(pool, request->url, &url, err) < 0)
        return -1;
    char date[40];
    struct tm parts;
    strftime(date, sizeof date, "date: %a, %d %b %Y %H:%M:%S GMT",
             gmtime_r(&(time_t){time(NULL)}, &parts));
    char *method = pool_string(pool, request->method ? request->method : "GET");
    for (char *at = method; *at; at++)
        *at += 'a' - 'A';
    const char *host = pool_printf(pool, "host: %s", url.authority),
               *names = "date (request-target) host";
    const char *text =
        pool_printf(pool, "%s\n(request-target): %s %s\n%s", date, method, url.target, host);
    STRINGS_ADD(pool, &request->headers, pool_string(pool, date), host);
    if (request->text) {
        uint8_t hash[crypto_hash_sha256_BYTES];
        crypto_hash_sha256(hash, request->text, (size_t)request->size);
        const char *digest =
            pool_printf(pool, "x-content-sha256: %s", text_base64(pool, hash, sizeof hash));
        strings_add(pool, &request->headers, digest);
        names = pool_printf(pool, "%s content-length content-type x-content-sha256", names);
        text = pool_printf(pool, "%s\ncontent-length: %zu\ncontent-type: application/json\n%s",
                           text, (size_t)request->size, digest);
    }
    uint8_t *signature;
    int size = rsa_sign(key, text, pool, &signature);
    if (size < 0)
        return dt_fail(err, DT_EDENIED, SETUP_HINT, "the key for OCI cannot sign");
    strings_add(pool, &request->headers,
                pool_printf(pool,
                            "Authorization: Signature algorithm=\"rsa-sha256\",headers=\"%s\","
                            "keyId=\"%s\",signature=\"%s\",version=\"1\"",
                            names, id, text_base64(pool, signature, (size_t)size)));
    return 0;
}
