#include "common/web/rsa.h"

#include <mbedtls/pk.h>
#include <sodium.h>
#include <string.h>

#include "common/web/trust.h"

int rsa_sign(const char *private_key, const char *text, struct pool *pool, uint8_t **signature)
{
    AUTO(mbedtls_pk_free) mbedtls_pk_context key;
    mbedtls_pk_init(&key);
    uint8_t hash[crypto_hash_sha256_BYTES];
    crypto_hash_sha256(hash, (const uint8_t *)text, strlen(text));
    const uint8_t *pem = (const uint8_t *)private_key;
    size_t size = 0;
    *signature = pool_alloc(pool, MBEDTLS_PK_SIGNATURE_MAX_SIZE);
    bool failed =
        mbedtls_pk_parse_key(&key, pem, strlen(private_key) + 1, NULL, 0, trust_random, NULL) ||
        mbedtls_pk_sign(&key, MBEDTLS_MD_SHA256, hash, sizeof hash, *signature,
                        MBEDTLS_PK_SIGNATURE_MAX_SIZE, &size, trust_random, NULL);
    return failed ? -1 : (int)size;
}
