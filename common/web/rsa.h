/* Signatures as the clouds want them: PKCS #1 v1.5 over SHA-256. */
#pragma once

#include "common/pool.h"

/* Returns the signature's size, or -1 if the key, in PEM without a pass phrase, is unusable. */
int rsa_sign(const char *private_key, const char *text, struct pool *pool, uint8_t **signature);
