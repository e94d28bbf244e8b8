#include "proto/token.h"

#include <sodium.h>
#include <string.h>

#include "common/env.h"
#include "common/text.h"
#include "proto/stream_link.h"

enum {
    SHORTEST_TOKEN = 16 /* anyone who can connect may guess at it offline */
};

int token_read(struct pool *pool, char **token, struct dt_err *err)
{
    *token = env_own(TOKEN_VARIABLE) ? text_trim(pool_string(pool, env_own(TOKEN_VARIABLE))) : NULL;
    if (*token && strlen(*token) < SHORTEST_TOKEN)
        return dt_fail(err, DT_EUSAGE, "openssl rand -hex 16",
                       TOKEN_VARIABLE " must have at least %d characters", SHORTEST_TOKEN);
    return 0;
}

const uint8_t *token_enrolling_key(struct pool *pool, const char *token)
{
    const char *material = pool_printf(pool, "dtrain enrolling key 1\n%s", token);
    uint8_t *key = pool_alloc(pool, STREAM_KEY_BYTES);
    crypto_generichash(key, STREAM_KEY_BYTES, (const uint8_t *)material, strlen(material), NULL, 0);
    return key;
}
