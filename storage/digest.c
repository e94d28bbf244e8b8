#include "storage/digest.h"

#include <inttypes.h>
#include <mbedtls/md.h>
#include <pthread.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CHUNK_BYTES (256 * KIB)
#define CASTAGNOLI 0x82f63b78u

static const struct {
    size_t size;
    mbedtls_md_type_t in_mbedtls;
} kinds[] = {
    [DT__HASH_KIND__HASH_BLAKE2B] = {crypto_generichash_BYTES, MBEDTLS_MD_NONE},
    [DT__HASH_KIND__HASH_MD5] = {MD5_BYTES, MBEDTLS_MD_MD5},
    [DT__HASH_KIND__HASH_SHA256] = {SHA256_BYTES, MBEDTLS_MD_SHA256},
    [DT__HASH_KIND__HASH_GIT_BLOB] = {20, MBEDTLS_MD_SHA1},
    [DT__HASH_KIND__HASH_CRC32C] = {4, MBEDTLS_MD_NONE},
};

static uint32_t crc_table[256];

static void fill_crc_table(void)
{
    for (uint32_t byte = 0; byte < COUNT_OF(crc_table); byte++) {
        crc_table[byte] = byte;
        for (int bit = 0; bit < 8; bit++)
            crc_table[byte] = crc_table[byte] >> 1 ^ (crc_table[byte] & 1 ? CASTAGNOLI : 0);
    }
}

struct hasher {
    crypto_generichash_state blake;
    mbedtls_md_context_t md;
    Dt__HashKind kind;
    uint32_t crc;
};

static void hasher_free(struct hasher *hasher)
{
    mbedtls_md_free(&hasher->md);
}

static void hasher_add(struct hasher *hasher, const uint8_t *data, size_t size)
{
    if (kinds[hasher->kind].in_mbedtls)
        mbedtls_md_update(&hasher->md, data, size);
    else if (hasher->kind == DT__HASH_KIND__HASH_BLAKE2B)
        crypto_generichash_update(&hasher->blake, data, size);
    else
        for (size_t i = 0; i < size; i++)
            hasher->crc = hasher->crc >> 8 ^ crc_table[(hasher->crc ^ data[i]) & 0xff];
}

static bool hasher_begin(struct hasher *hasher, uint64_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_crc_table);
    if (hasher->kind < 1 || (size_t)hasher->kind >= COUNT_OF(kinds))
        return false;
    mbedtls_md_type_t type = kinds[hasher->kind].in_mbedtls;
    crypto_generichash_init(&hasher->blake, NULL, 0, crypto_generichash_BYTES);
    if (type && (mbedtls_md_setup(&hasher->md, mbedtls_md_info_from_type(type), 0) ||
                 mbedtls_md_starts(&hasher->md)))
        return false;
    char heading[32];
    if (hasher->kind == DT__HASH_KIND__HASH_GIT_BLOB)
        hasher_add(hasher, (uint8_t *)heading,
                   (size_t)snprintf(heading, sizeof heading, "blob %" PRIu64, size) + 1);
    return true;
}

static void hasher_end(struct hasher *hasher, struct digest *digest)
{
    digest->size = kinds[hasher->kind].size;
    if (kinds[hasher->kind].in_mbedtls)
        mbedtls_md_finish(&hasher->md, digest->bytes);
    else if (hasher->kind == DT__HASH_KIND__HASH_BLAKE2B)
        crypto_generichash_final(&hasher->blake, digest->bytes, digest->size);
    else
        for (size_t i = 0; i < digest->size; i++)
            digest->bytes[i] = (uint8_t)(~hasher->crc >> (24 - 8 * i));
}

int slice_read(void *context, uint64_t offset, void *data, size_t size, struct dt_err *err)
{
    const struct slice *slice = context;
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(slice->fd, (char *)data + done, size - done,
                            (off_t)(slice->offset + offset + done));
        if (got <= 0)
            return got ? dt_fail_errno(err, "cannot read it")
                       : dt_fail(err, DT_ESTATE, NULL, "it has become shorter");
        done += (size_t)got;
    }
    return 0;
}

int digest_slice(Dt__HashKind kind, struct slice slice, struct transfer_meter meter,
                 struct digest *digest, struct dt_err *err)
{
    AUTO(hasher_free) struct hasher hasher = {.kind = kind, .crc = UINT32_MAX};
    AUTO(buf_free) struct buf room = {0};
    if (!hasher_begin(&hasher, slice.size))
        return dt_fail(err, DT_EUNSUPPORTED, NULL, "its kind of checksum is unknown");
    for (uint64_t at = 0; at < slice.size; at += CHUNK_BYTES) {
        size_t size = MIN(CHUNK_BYTES, slice.size - at);
        uint8_t *chunk = (uint8_t *)buf_reserve(&room, size);
        if (slice_read(&slice, at, chunk, size, err) < 0)
            return -1;
        hasher_add(&hasher, chunk, size);
        meter_add(meter, size);
    }
    hasher_end(&hasher, digest);
    return 0;
}

struct digest digest_md5(const void *data, size_t size)
{
    struct digest digest = {.size = MD5_BYTES};
    mbedtls_md(mbedtls_md_info_from_type(MBEDTLS_MD_MD5), data, size, digest.bytes);
    return digest;
}

bool digest_matches(const struct digest *digest, ProtobufCBinaryData expected)
{
    return expected.len == digest->size && memcmp(expected.data, digest->bytes, digest->size) == 0;
}

static void adopt(struct pool *pool, Dt__HashKind kind, const struct digest *digest,
                  Dt__Object *object)
{
    if (digest->size != kinds[kind].size)
        return;
    object->hash_kind = kind;
    object->hash =
        (ProtobufCBinaryData){digest->size, pool_copy(pool, digest->bytes, digest->size)};
}

void digest_from_hex(struct pool *pool, Dt__HashKind kind, const char *text, Dt__Object *object)
{
    struct digest digest;
    if (sodium_hex2bin(digest.bytes, sizeof digest.bytes, text, strlen(text), NULL, &digest.size,
                       NULL) == 0)
        adopt(pool, kind, &digest, object);
}

void digest_from_base64(struct pool *pool, Dt__HashKind kind, const char *text, Dt__Object *object)
{
    struct digest digest;
    if (sodium_base642bin(digest.bytes, sizeof digest.bytes, text, strlen(text), NULL, &digest.size,
                          NULL, sodium_base64_VARIANT_ORIGINAL) == 0)
        adopt(pool, kind, &digest, object);
}
