/* Whom HTTPS trusts, with either client: the file that SSL_CERT_FILE names, else the system's
 * authorities, else those that were built in. AWS_CA_BUNDLE and its like add to them. */
#pragma once

#include <mbedtls/ssl.h>

#include "common/err.h"

/* Both last as long as the process. The second is the same authorities in PEM, for libcurl. */
const mbedtls_ssl_config *trust_config(struct dt_err *err);
const char *trust_bundle(struct dt_err *err);
int trust_random(void *unused, unsigned char *out, size_t size); /* in mbedTLS's terms */
