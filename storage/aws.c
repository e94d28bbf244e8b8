#include "storage/aws.h"

#include <sodium.h>
#include <string.h>
#include <strings.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "common/words.h"

/* The last [KIND NAME], whose words are a shell's. [default] is short for [profile default]. */
static const char *find_section(struct pool *pool, const struct ini *config, const char *kind,
                                const char *name)
{
    for (size_t i = config->sections.count; i-- > 0;) {
        const char *section = config->sections.items[i];
        struct strings words = {0};
        text_split_words(pool, text_equal(section, "default") ? "profile default" : section, &words,
                         &(struct dt_err){0});
        if (words.count == 2 && text_equal(words.items[0], kind) &&
            text_equal(words.items[1], name))
            return section;
    }
    return NULL;
}

static int read_file(struct pool *pool, const char *variable, const char *name, struct ini *ini,
                     struct dt_err *err)
{
    const char *usual = pool_printf(pool, "%s/.aws/%s", env_own_or("HOME", ""), name);
    return ini_read(pool, path_with_home(pool, env_own_or(variable, usual)), ini, err);
}

int aws_profile_read(struct pool *pool, struct aws_profile *profile, struct dt_err *err)
{
    *profile = (struct aws_profile){
        .name = env_own_or("AWS_PROFILE", env_own_or("AWS_DEFAULT_PROFILE", "default"))};
    if (read_file(pool, "AWS_SHARED_CREDENTIALS_FILE", "credentials", &profile->credentials, err) <
            0 ||
        read_file(pool, "AWS_CONFIG_FILE", "config", &profile->config, err) < 0)
        return -1;
    profile->section = find_section(pool, &profile->config, "profile", profile->name);
    const char *services = aws_setting(profile, "services");
    if (services &&
        !(profile->services = find_section(pool, &profile->config, "services", services)))
        return dt_fail(err, DT_EINVAL, "add that section to AWS's config file",
                       "AWS profile '%s' names [services %s], which is not there", profile->name,
                       services);
    return 0;
}

const char *aws_setting(const struct aws_profile *profile, const char *name)
{
    const char *value = ini_get(&profile->credentials, profile->name, name);
    return value || !profile->section ? value : ini_get(&profile->config, profile->section, name);
}

const char *aws_region(const struct aws_profile *profile)
{
    const char *own = aws_setting(profile, "region");
    return env_own_or("AWS_REGION", env_own_or("AWS_DEFAULT_REGION", own ? own : "us-east-1"));
}

const char *aws_endpoint(struct pool *pool, const struct aws_profile *profile, const char *service)
{
    const char *ignores = env_own_or("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS",
                                     aws_setting(profile, "ignore_configured_endpoint_urls"));
    if (ignores && strcasecmp(ignores, "true") == 0)
        return NULL;
    const char *own = profile->services ? ini_get(&profile->config, profile->services,
                                                  pool_printf(pool, "%s.endpoint_url", service))
                                        : NULL;
    return env_own_or(
        pool_printf(pool, "AWS_ENDPOINT_URL_%s", service),
        env_own_or("AWS_ENDPOINT_URL", own ? own : aws_setting(profile, "endpoint_url")));
}

char *aws_host(struct pool *pool, const char *service, const char *region)
{
    return pool_printf(pool, "%s.%s.amazonaws.com%s", service, region,
                       text_after(region, "cn-") ? ".cn" : "");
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
