/* Finding the account's key where RunPod's own tools keep it. */
#include "coordinator/providers/runpod/api.h"

#include <string.h>

#include "common/env.h"
#include "common/files.h"
#include "common/ini.h"
#include "common/text.h"

#define KEY_FILE ".runpod/config.toml"
#define KEY_HINT "set RUNPOD_API_KEY; keys are at console.runpod.io/user/settings"

/* A TOML string, which a comment may follow. A key has nothing that would need an escape. */
static char *unquote(struct pool *pool, const char *value)
{
    bool is_quoted = *value == '"' || *value == '\'';
    const char *end = strchr(value + is_quoted, is_quoted ? *value : '#');
    value += is_quoted;
    return pool_copy(pool, value, end ? (size_t)(end - value) : strlen(value));
}

static void add_key(struct pool *pool, struct strings *keys, char *text)
{
    const char *key = text_trim(text_with_plain_spaces(text));
    if (*key)
        strings_add(pool, keys, key);
}

/* Fails if the file cannot be read, and still gives the variable's key. */
static int find_keys(struct pool *pool, struct strings *keys, struct dt_err *err)
{
    static const char *const places[][2] = {
        {"", "apiKey"},         /* runpodctl's */
        {"default", "api_key"}, /* the Python CLI's */
    };
    add_key(pool, keys, pool_string(pool, env_own_or("RUNPOD_API_KEY", "")));
    struct ini file = {0};
    if (env_own("HOME") &&
        ini_read(pool, path_join(pool, env_own("HOME"), KEY_FILE), &file, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *value = ini_get(&file, places[i][0], places[i][1]);
        add_key(pool, keys, unquote(pool, value ? value : ""));
    }
    return 0;
}

struct strings runpod_keys(struct pool *pool)
{
    struct strings keys = {0};
    find_keys(pool, &keys, &(struct dt_err){0}); /* runpod_key() tells of it */
    return keys;
}

const char *runpod_key(struct pool *pool, struct dt_err *err)
{
    struct strings keys = {0};
    bool is_file_read = find_keys(pool, &keys, err) == 0;
    if (keys.count == 0) {
        if (is_file_read)
            dt_err_set(err, DT_EDENIED, KEY_HINT,
                       "there is no RunPod API key in RUNPOD_API_KEY or ~/" KEY_FILE);
        err->code = DT_EDENIED;
        if (!*err->hint)
            dt_err_hint(err, KEY_HINT);
        return NULL;
    }
    for (const char *at = keys.items[0]; *at; at++) {
        if (*at <= ' ' || *at > '~') {
            dt_err_set(err, DT_EDENIED, KEY_HINT,
                       "the RunPod API key has a space, a line break or an odd character in it");
            return NULL;
        }
    }
    return keys.items[0];
}
