#include "proto/sealer.h"
#include "tests/unit/unit.h"

struct pair {
    struct sealer sealing, opening;
};

static struct pair begin(void)
{
    struct pair pair = {0};
    uint8_t key[32], header[crypto_secretstream_xchacha20poly1305_HEADERBYTES];
    randombytes_buf(key, sizeof key);
    sealer_begin(&pair.sealing, key, header);
    sealer_begin_opening(&pair.opening, key, header);
    return pair;
}

/* With `deliver` false the frame is dropped on the way. */
static bool pass(struct pair *pair, enum cipher cipher, bool deliver)
{
    uint8_t sealed[64];
    char plain[6] = "";
    sealer_seal(&pair->sealing, cipher, "hello", 5, sealed);
    return deliver && sealer_open(&pair->opening, cipher, sealed, 5, plain) &&
           strcmp(plain, "hello") == 0;
}

TEST(the_secretstream_notices_a_dropped_frame)
{
    struct pair pair = begin();
    assert_true(pass(&pair, CIPHER_CHACHA, true));
    pass(&pair, CIPHER_CHACHA, false);
    assert_false(pass(&pair, CIPHER_CHACHA, true));
}

TEST(aes_follows_on_through_a_new_key_and_with_no_way_back)
{
    if (!crypto_aead_aes256gcm_is_available())
        skip();
    struct pair pair = begin();
    assert_true(pass(&pair, CIPHER_CHACHA, true) && pass(&pair, CIPHER_AES, true));
    struct sealer before = pair.sealing;
    pair.sealing.aes_bytes = pair.opening.aes_bytes = UINT64_MAX / 2;
    assert_true(pass(&pair, CIPHER_AES, true));
    assert_true(pass(&pair, CIPHER_AES, true));
    assert_memory_not_equal(before.aes_key, pair.sealing.aes_key, sizeof before.aes_key);
    assert_false(pass(&pair, CIPHER_CHACHA, true));

    pair = begin();
    pass(&pair, CIPHER_CHACHA, false);
    assert_false(pass(&pair, CIPHER_AES, true));
}

RUN_TESTS(CASE(the_secretstream_notices_a_dropped_frame),
          CASE(aes_follows_on_through_a_new_key_and_with_no_way_back))
