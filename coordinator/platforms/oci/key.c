/* An API key's file, which may have a pass phrase. */
#include <mbedtls/aes.h>
#include <mbedtls/asn1.h>
#include <mbedtls/oid.h>
#include <mbedtls/pem.h>
#include <mbedtls/pk.h>
#include <mbedtls/pkcs5.h>
#include <mbedtls/version.h>
#include <string.h>

#include "common/files.h"
#include "common/web/trust.h"
#include "coordinator/platforms/oci/oci.h"

#define KEY_LIMIT (64 * KIB)

#if MBEDTLS_VERSION_MAJOR >= 3
static bool unlock(mbedtls_pk_context *key, const char *pem, const char *pass_phrase)
{
    return mbedtls_pk_parse_key(key, (const uint8_t *)pem, strlen(pem) + 1,
                                (const uint8_t *)pass_phrase, strlen(pass_phrase), trust_random,
                                NULL) == 0;
}
#else
/* Version 2 cannot open PKCS #8 under AES, which is what Oracle's tools and OpenSSL 3 write. So we
 * take its PBES2 envelope (RFC 8018) apart, and have the library do each step. */

#define SEQUENCE (MBEDTLS_ASN1_CONSTRUCTED | MBEDTLS_ASN1_SEQUENCE)
#define OID_AES_128_CBC MBEDTLS_OID_AES "\x02"
#define OID_AES_192_CBC MBEDTLS_OID_AES "\x16"
#define OID_AES_256_CBC MBEDTLS_OID_AES "\x2a"

enum {
    AES_BLOCK = 16,
    ROUND_LIMIT = 10 * 1000 * 1000
};

struct envelope {
    mbedtls_asn1_buf salt, iv, sealed;
    int rounds;
    mbedtls_md_type_t hash;
    unsigned key_size;
};

static bool read_octets(uint8_t **at, const uint8_t *end, mbedtls_asn1_buf *octets)
{
    if (mbedtls_asn1_get_tag(at, end, &octets->len, MBEDTLS_ASN1_OCTET_STRING))
        return false;
    octets->p = *at;
    *at += octets->len;
    return true;
}

static bool read_derivation(mbedtls_asn1_buf settings, struct envelope *envelope)
{
    uint8_t *at = settings.p, *end = at + settings.len;
    mbedtls_asn1_buf hash;
    if (!read_octets(&at, end, &envelope->salt) ||
        mbedtls_asn1_get_int(&at, end, &envelope->rounds) || envelope->rounds < 1 ||
        envelope->rounds > ROUND_LIMIT)
        return false;
    mbedtls_asn1_get_int(&at, end, &(int){0}); /* the key's size, if it is given */
    envelope->hash = MBEDTLS_MD_SHA1;
    return at == end || (!mbedtls_asn1_get_alg_null(&at, end, &hash) &&
                         !mbedtls_oid_get_md_hmac(&hash, &envelope->hash));
}

static bool read_envelope(uint8_t *at, const uint8_t *end, struct envelope *envelope)
{
    mbedtls_asn1_buf name, scheme, derivation;
    if (mbedtls_asn1_get_tag(&at, end, &(size_t){0}, SEQUENCE) ||
        mbedtls_asn1_get_alg(&at, end, &name, &scheme) ||
        MBEDTLS_OID_CMP(MBEDTLS_OID_PKCS5_PBES2, &name) || scheme.tag != SEQUENCE ||
        !read_octets(&at, end, &envelope->sealed))
        return false;
    at = scheme.p;
    end = at + scheme.len;
    if (mbedtls_asn1_get_alg(&at, end, &name, &derivation) ||
        MBEDTLS_OID_CMP(MBEDTLS_OID_PKCS5_PBKDF2, &name) || derivation.tag != SEQUENCE ||
        !read_derivation(derivation, envelope) ||
        mbedtls_asn1_get_alg(&at, end, &name, &envelope->iv))
        return false;
    envelope->key_size = !MBEDTLS_OID_CMP(OID_AES_128_CBC, &name)   ? 16
                         : !MBEDTLS_OID_CMP(OID_AES_192_CBC, &name) ? 24
                         : !MBEDTLS_OID_CMP(OID_AES_256_CBC, &name) ? 32
                                                                    : 0;
    return envelope->key_size && envelope->iv.len == AES_BLOCK && envelope->sealed.len;
}

static bool unlock_aes(mbedtls_pk_context *key, const char *text, const char *pass_phrase)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(mbedtls_pem_free) mbedtls_pem_context pem;
    AUTO(mbedtls_md_free) mbedtls_md_context_t hash;
    AUTO(mbedtls_aes_free) mbedtls_aes_context aes;
    mbedtls_pem_init(&pem);
    mbedtls_md_init(&hash);
    mbedtls_aes_init(&aes);
    struct envelope envelope;
    if (mbedtls_pem_read_buffer(&pem, "-----BEGIN ENCRYPTED PRIVATE KEY-----",
                                "-----END ENCRYPTED PRIVATE KEY-----", (const uint8_t *)text, NULL,
                                0, &(size_t){0}) ||
        !read_envelope(pem.buf, pem.buf + pem.buflen, &envelope))
        return false;
    size_t size = envelope.sealed.len;
    uint8_t *secret = pool_alloc(&pool, envelope.key_size), *plain = pool_alloc(&pool, size);
    return !mbedtls_md_setup(&hash, mbedtls_md_info_from_type(envelope.hash), true) &&
           !mbedtls_pkcs5_pbkdf2_hmac(&hash, (const uint8_t *)pass_phrase, strlen(pass_phrase),
                                      envelope.salt.p, envelope.salt.len, (unsigned)envelope.rounds,
                                      envelope.key_size, secret) &&
           !mbedtls_aes_setkey_dec(&aes, secret, envelope.key_size * 8) &&
           !mbedtls_aes_crypt_cbc(&aes, MBEDTLS_AES_DECRYPT, size, envelope.iv.p, envelope.sealed.p,
                                  plain) &&
           plain[size - 1] <= AES_BLOCK &&
           !mbedtls_pk_parse_key(key, plain, size - plain[size - 1], NULL, 0);
}

static bool unlock(mbedtls_pk_context *key, const char *pem, const char *pass_phrase)
{
    if (!mbedtls_pk_parse_key(key, (const uint8_t *)pem, strlen(pem) + 1,
                              (const uint8_t *)pass_phrase, strlen(pass_phrase)))
        return true;
    mbedtls_pk_free(key);
    mbedtls_pk_init(key);
    return unlock_aes(key, pem, pass_phrase);
}
#endif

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
