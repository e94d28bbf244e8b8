/* An API key's file, which may have a pass phrase. */
#include <mbedtls/pk.h>
#include <string.h>

#include "common/files.h"
#include "common/web/trust.h"
#include "coordinator/platforms/oci/oci.h"

#define KEY_LIMIT (64 * KIB)

static bool unlock(mbedtls_pk_context *key, const char *pem, const char *pass_phrase)
{
    return mbedtls_pk_parse_key(key, (const uint8_t *)pem, strlen(pem) + 1,
                                (const uint8_t *)pass_phrase, strlen(pass_phrase), trust_random,
                                NULL) == 0;
}

const char *oci_read_key(struct pool *pool, const char *path, const char *pass_phrase,
                         struct dt_err *err)
{
    AUTO(buf_free) struct buf text = {0};
    if (file_read_text(path, KEY_LIMIT, &text, err) < 0) {
        dt_err_set(err, DT_EDENIED, "check key_file in OCI's config", "%s", err->msg);
        return NULL;
    }
    AUTO(mbedtls_pk_free) mbedtls_pk_context key;
    mbedtls_pk_init(&key);
    uint8_t *plain = pool_alloc(pool, KEY_LIMIT);
    if (unlock(&key, buf_text(&text), pass_phrase ? pass_phrase : "") &&
        mbedtls_pk_can_do(&key, MBEDTLS_PK_RSA) &&
        !mbedtls_pk_write_key_pem(&key, plain, KEY_LIMIT))
        return (char *)plain;
    if (strstr(buf_text(&text), "ENCRYPTED"))
        dt_err_set(err, DT_EDENIED, "set pass_phrase in OCI's config", "the key %s %s", path,
                   pass_phrase ? "does not open with that pass phrase" : "needs a pass phrase");
    else
        dt_err_set(err, DT_EDENIED, "check key_file in OCI's config",
                   "%s is not a private RSA key in PEM", path);
    return NULL;
}
