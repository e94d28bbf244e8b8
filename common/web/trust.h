/* Whom HTTPS trusts: the file that SSL_CERT_FILE names, else the system's authorities,
 * else those that were built in. */
#pragma once

#include <mbedtls/ssl.h>

#include "common/err.h"

/* Lasts as long as the process. */
const mbedtls_ssl_config *trust_config(struct dt_err *err);
int trust_random(void *unused, unsigned char *out, size_t size); /* in mbedTLS's terms */
