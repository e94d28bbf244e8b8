/* One direction of a stream link's encryption.
 *
 * It begins as a secretstream. It may go over, once, to AES-256-GCM, which takes half the time
 * where the processor has it. The nonce counts the frames of both, so none can be dropped at the
 * change. */
#pragma once

#include <sodium.h>

#include "common/base.h"

enum cipher {
    CIPHER_CHACHA,
    CIPHER_AES
};

struct sealer {
    crypto_secretstream_xchacha20poly1305_state stream;
    uint8_t aes_key[crypto_aead_aes256gcm_KEYBYTES];
    uint64_t frames, aes_bytes;
    enum cipher cipher;
};

size_t cipher_overhead(enum cipher cipher);

/* Writes `header` for the other end. */
void sealer_begin(struct sealer *sealer, const uint8_t *key, uint8_t *header);
void sealer_seal(struct sealer *sealer, enum cipher cipher, const void *plain, size_t size,
                 uint8_t *sealed);

void sealer_begin_opening(struct sealer *sealer, const uint8_t *key, const uint8_t *header);
/* `size` is the plain one. */
bool sealer_open(struct sealer *sealer, enum cipher cipher, const uint8_t *sealed, size_t size,
                 void *plain);
