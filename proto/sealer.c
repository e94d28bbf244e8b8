#include "proto/sealer.h"

#include <string.h>

#include "common/buf.h"

#define AES_KEY_LIFE_BYTES (16 * (uint64_t)GIB) /* well within what one key may seal */

size_t cipher_overhead(enum cipher cipher)
{
    return cipher == CIPHER_AES ? crypto_aead_aes256gcm_ABYTES
                                : crypto_secretstream_xchacha20poly1305_ABYTES;
}

static void derive_aes_key(struct sealer *sealer, const uint8_t *from)
{
    uint8_t next[sizeof sealer->aes_key];
    crypto_generichash(next, sizeof next, (const uint8_t *)"aes", 3, from, sizeof next);
    memcpy(sealer->aes_key, next, sizeof next);
    sodium_memzero(next, sizeof next);
    sealer->aes_bytes = 0;
}

static void count_frame(struct sealer *sealer, enum cipher cipher, size_t size)
{
    sealer->frames++;
    sealer->cipher = cipher;
    sealer->aes_bytes += cipher == CIPHER_AES ? size : 0;
    if (sealer->aes_bytes >= AES_KEY_LIFE_BYTES)
        derive_aes_key(sealer, sealer->aes_key);
}

void sealer_begin(struct sealer *sealer, const uint8_t *key, uint8_t *header)
{
    crypto_secretstream_xchacha20poly1305_init_push(&sealer->stream, header, key);
    derive_aes_key(sealer, key);
}

void sealer_seal(struct sealer *sealer, enum cipher cipher, const void *plain, size_t size,
                 uint8_t *sealed)
{
    uint8_t nonce[crypto_aead_aes256gcm_NPUBBYTES] = {0};
    le_put(nonce, sealer->frames, sizeof sealer->frames);
    if (cipher == CIPHER_AES)
        crypto_aead_aes256gcm_encrypt(sealed, NULL, plain, size, NULL, 0, NULL, nonce,
                                      sealer->aes_key);
    else
        crypto_secretstream_xchacha20poly1305_push(&sealer->stream, sealed, NULL, plain, size, NULL,
                                                   0, 0);
    count_frame(sealer, cipher, size);
}

void sealer_begin_opening(struct sealer *sealer, const uint8_t *key, const uint8_t *header)
{
    crypto_secretstream_xchacha20poly1305_init_pull(&sealer->stream, header, key);
    derive_aes_key(sealer, key);
}

bool sealer_open(struct sealer *sealer, enum cipher cipher, const uint8_t *sealed, size_t size,
                 void *plain)
{
    uint8_t nonce[crypto_aead_aes256gcm_NPUBBYTES] = {0};
    le_put(nonce, sealer->frames, sizeof sealer->frames);
    size_t length = size + cipher_overhead(cipher);
    bool is_intact;
    if (cipher == CIPHER_AES)
        is_intact = crypto_aead_aes256gcm_is_available() &&
                    crypto_aead_aes256gcm_decrypt(plain, NULL, NULL, sealed, length, NULL, 0, nonce,
                                                  sealer->aes_key) == 0;
    else
        is_intact = sealer->cipher == CIPHER_CHACHA &&
                    crypto_secretstream_xchacha20poly1305_pull(&sealer->stream, plain, NULL, NULL,
                                                               sealed, length, NULL, 0) == 0;
    count_frame(sealer, cipher, size);
    return is_intact;
}
