#include "coordinator/code/private_keys.h"

#include <archive.h>
#include <mbedtls/pk.h>
#include <sodium.h>
#include <string.h>

#include "common/text.h"
#include "common/web/trust.h"

#define BASE64 "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
#define ENCODED_BEGIN "LS0tLS1CRUdJTi" /* "-----BEGIN" */
#define LONGEST_ENCODED (16 * KIB)
#define LARGEST_UNPACKED MIB

enum {
    SHORTEST_KEY_LINE = 40,
    LONGEST_KEY_HEADERS = 200 /* "Proc-Type" and the like, before the key's first line */
};

/* Code that only mentions the marker has no key after it. */
static bool has_plain_key(const char *text)
{
    if (text_after(text, "PuTTY-User-Key-File-") || strstr(text, "\nAGE-SECRET-KEY-1") ||
        text_after(text, "AGE-SECRET-KEY-1"))
        return true;
    for (const char *at = text; (at = strstr(at, "PRIVATE KEY")); at++) {
        const char *body = text_after(at, "PRIVATE KEY-----");
        body = body ? body : text_after(at, "PRIVATE KEY BLOCK-----");
        for (size_t i = 0; body && body[i] && i < LONGEST_KEY_HEADERS; i++) {
            if (text_after(body + i, "-----"))
                break;
            if (strspn(body + i, BASE64) >= SHORTEST_KEY_LINE)
                return true;
        }
    }
    return false;
}

static bool is_binary_key(const struct buf *bytes)
{
    mbedtls_pk_context key;
    mbedtls_pk_init(&key);
    bool parses = mbedtls_pk_parse_key(&key, (const uint8_t *)bytes->data, bytes->len, NULL, 0,
                                       trust_random, NULL) == 0;
    mbedtls_pk_free(&key);
    return parses;
}

/* As in a Kubernetes secret. */
static bool has_encoded_key(const char *text)
{
    for (const char *at = text; (at = strstr(at, ENCODED_BEGIN)); at++) {
        char decoded[LONGEST_ENCODED] = "";
        const char *end;
        /* What follows the key may not decode, and need not. */
        (void)sodium_base642bin((uint8_t *)decoded, sizeof decoded - 1, at,
                                strnlen(at, sizeof decoded), "\r\n", NULL, &end,
                                sodium_base64_VARIANT_ORIGINAL);
        if (has_plain_key(decoded))
            return true;
    }
    return false;
}

/* Only a private one has a "d". */
static bool has_web_key(const char *text)
{
    const char *field = strstr(text, "\"kty\"") ? strstr(text, "\"d\"") : NULL;
    const char *value = field ? field + strlen("\"d\"") : "";
    return strspn(value + strspn(value, " :\""), BASE64 "_-") >= SHORTEST_KEY_LINE;
}

bool private_key_is_in_text(const char *text)
{
    return has_plain_key(text) || has_encoded_key(text) || has_web_key(text);
}

static bool has_packed_key(const struct buf *bytes)
{
    struct archive *archive = archive_read_new();
    struct archive_entry *entry;
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_format_tar(archive);
    archive_read_support_format_zip(archive);
    archive_read_support_format_raw(archive);
    AUTO(buf_free) struct buf unpacked = {0};
    char *text = buf_reserve(&unpacked, LARGEST_UNPACKED + 1);
    bool has_key = false, is_open = archive_read_open_memory(archive, bytes->data, bytes->len) == 0;
    for (size_t room = LARGEST_UNPACKED; is_open && room && !has_key;) {
        int found = archive_read_next_header(archive, &entry);
        if (found != ARCHIVE_OK && found != ARCHIVE_WARN)
            break;
        la_ssize_t got = archive_read_data(archive, text, room);
        if (got < 0)
            break;
        text[got] = '\0';
        has_key = private_key_is_in_text(text);
        room -= MIN(room, MAX((size_t)got, KIB));
    }
    archive_read_free(archive);
    return has_key;
}

bool private_key_is_in_bytes(const struct buf *bytes)
{
    return is_binary_key(bytes) || has_packed_key(bytes);
}
