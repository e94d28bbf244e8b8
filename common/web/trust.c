#include "common/web/trust.h"

#include <mbedtls/pem.h>
#include <psa/crypto.h>
#include <pthread.h>
#include <sodium.h>
#include <string.h>

#include "common/env.h"
#include "common/files.h"

#define BUNDLE_LIMIT (8 * MIB)

extern const char web_roots[];

static mbedtls_x509_crt roots;
static mbedtls_ssl_config config;
static const char *bundle;
static struct dt_err problem;

int trust_random(void *unused, unsigned char *out, size_t size)
{
    (void)unused;
    randombytes_buf(out, size);
    return 0;
}

/* One that mbedTLS cannot read does not spoil the others. */
static bool add_file(const char *path)
{
    AUTO(buf_free) struct buf text = {0};
    return file_read(path, BUNDLE_LIMIT, &text, &(struct dt_err){0}) == 0 &&
           mbedtls_x509_crt_parse(&roots, (unsigned char *)buf_text(&text), text.len + 1) >= 0;
}

static void load_roots(void)
{
    static const char *const variables[] = {"SSL_CERT_FILE", "AWS_CA_BUNDLE", "CURL_CA_BUNDLE",
                                            "REQUESTS_CA_BUNDLE"};
    static const char *const usual[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch, NixOS */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora, RHEL */
        "/etc/pki/tls/certs/ca-bundle.crt",                  /* their older releases */
        "/etc/ssl/ca-bundle.pem",                            /* openSUSE */
        "/etc/ssl/cert.pem",                                 /* Alpine, macOS */
    };
    bool is_named = env_own(variables[0]); /* the others are meant for one tool, and only add */
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *path = env_own(variables[i]);
        if (path && !add_file(path))
            dt_err_set(&problem, DT_EINVAL, NULL, "%s names no file of certificates", variables[i]);
    }
    for (size_t i = 0; i < COUNT_OF(usual) && !is_named; i++)
        if (add_file(usual[i]))
            return;
    if (!is_named)
        mbedtls_x509_crt_parse(&roots, (const unsigned char *)web_roots, strlen(web_roots) + 1);
}

static void configure(void)
{
    mbedtls_x509_crt_init(&roots);
    load_roots();
    mbedtls_ssl_config_init(&config);
    if (psa_crypto_init() != PSA_SUCCESS ||
        mbedtls_ssl_config_defaults(&config, MBEDTLS_SSL_IS_CLIENT, MBEDTLS_SSL_TRANSPORT_STREAM,
                                    MBEDTLS_SSL_PRESET_DEFAULT) != 0)
        dt_err_set(&problem, DT_EFAILED, NULL, "cannot set up TLS");
    mbedtls_ssl_conf_authmode(&config, MBEDTLS_SSL_VERIFY_REQUIRED);
    mbedtls_ssl_conf_ca_chain(&config, &roots, NULL);
    mbedtls_ssl_conf_rng(&config, trust_random, NULL);
}

const mbedtls_ssl_config *trust_config(struct dt_err *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, configure);
    if (problem.code)
        *err = problem;
    return problem.code ? NULL : &config;
}

static void write_bundle(void)
{
    struct buf pem = {0};
    for (const mbedtls_x509_crt *root = &roots; root && root->raw.len; root = root->next) {
        size_t room = 2 * root->raw.len + KIB, written;
        if (mbedtls_pem_write_buffer("-----BEGIN CERTIFICATE-----\n", "-----END CERTIFICATE-----\n",
                                     root->raw.p, root->raw.len,
                                     (unsigned char *)buf_reserve(&pem, room), room, &written) == 0)
            pem.len += written - 1; /* it counts the NUL */
    }
    bundle = buf_text(&pem);
}

const char *trust_bundle(struct dt_err *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!trust_config(err))
        return NULL;
    pthread_once(&once, write_bundle);
    return bundle;
}
