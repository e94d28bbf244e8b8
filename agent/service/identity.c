#include "agent/service/identity.h"

#include <mbedtls/pk.h>
#include <mbedtls/x509_crt.h>
#include <sodium.h>

#include "common/text.h"
#include "common/web/trust.h"
#include "proto/stream_link.h"
#include "proto/tls_link.h"

#define PEM_BYTES (2 * KIB)

/* Self-signed, and valid at any date: the peer pins it, and nodes' clocks cannot be trusted. */
static bool make_certificate(struct pool *pool, const char *subject, char **certificate_pem,
                             char **key_pem)
{
    AUTO(mbedtls_pk_free) mbedtls_pk_context key;
    AUTO(mbedtls_x509write_crt_free) mbedtls_x509write_cert certificate;
    mbedtls_pk_init(&key);
    mbedtls_x509write_crt_init(&certificate);
    mbedtls_x509write_crt_set_md_alg(&certificate, MBEDTLS_MD_SHA256);
    mbedtls_x509write_crt_set_subject_key(&certificate, &key);
    mbedtls_x509write_crt_set_issuer_key(&certificate, &key);
    *certificate_pem = pool_alloc(pool, PEM_BYTES);
    *key_pem = pool_alloc(pool, PEM_BYTES);
    return !mbedtls_pk_setup(&key, mbedtls_pk_info_from_type(MBEDTLS_PK_ECKEY)) &&
           !mbedtls_ecp_gen_key(MBEDTLS_ECP_DP_SECP256R1, mbedtls_pk_ec(key), trust_random, NULL) &&
           !mbedtls_x509write_crt_set_subject_name(&certificate, subject) &&
           !mbedtls_x509write_crt_set_issuer_name(&certificate, subject) &&
           !mbedtls_x509write_crt_set_validity(&certificate, "19700101000000", "99991231235959") &&
           !mbedtls_x509write_crt_set_basic_constraints(&certificate, 0, -1) &&
           !mbedtls_x509write_crt_set_serial_raw(&certificate, (unsigned char[]){1}, 1) &&
           !mbedtls_x509write_crt_pem(&certificate, (unsigned char *)*certificate_pem, PEM_BYTES,
                                      trust_random, NULL) &&
           !mbedtls_pk_write_key_pem(&key, (unsigned char *)*key_pem, PEM_BYTES);
}

Dt__StoredIdentity *identity_create(struct pool *pool, struct dt_err *err)
{
    Dt__StoredIdentity *identity = NEW_MESSAGE(pool, stored_identity);
    Dt__Enrolment *enrolment = identity->enrolment = NEW_MESSAGE(pool, enrolment);
    enrolment->node_id = text_random_hex(pool, 8);
    enrolment->owner_stream_key =
        (ProtobufCBinaryData){STREAM_KEY_BYTES, pool_alloc(pool, STREAM_KEY_BYTES)};
    randombytes_buf(enrolment->owner_stream_key.data, STREAM_KEY_BYTES);
    if (make_certificate(pool, "CN=" TLS_SERVER_NAME, &enrolment->server_certificate,
                         &identity->server_private_key) &&
        make_certificate(pool, "CN=dtrain-owner", &enrolment->owner_certificate,
                         &enrolment->owner_private_key))
        return identity;
    dt_err_set(err, DT_EFAILED, NULL, "cannot make a certificate");
    return NULL;
}

Dt__StoredIdentity *identity_load(struct pool *pool, const char *state_folder, struct dt_err *err)
{
    const char *path = path_join(pool, state_folder, "identity");
    Dt__StoredIdentity *identity = message_load(pool, &dt__stored_identity__descriptor, path, err);
    if (!identity ||
        (identity->enrolment && identity->enrolment->owner_stream_key.len == STREAM_KEY_BYTES &&
         text_is_name(identity->enrolment->node_id, 32)))
        return identity;
    dt_err_set(err, DT_EPROTO, NULL, "%s is damaged", path);
    return NULL;
}

int identity_save(Dt__StoredIdentity *identity, const char *state_folder, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    return message_save(path_join(&pool, state_folder, "identity"), identity, SURVIVES_POWER_LOSS,
                        err);
}
