#include "proto/enrolment.h"

#include <sodium.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "proto/stream_link.h"

#define BASE64 sodium_base64_VARIANT_ORIGINAL

char *build_id(struct pool *pool, const void *executable, size_t size)
{
    uint8_t hash[crypto_generichash_BYTES_MIN];
    crypto_generichash(hash, sizeof hash, executable, size, NULL, 0);
    size_t room = 2 * sizeof hash + 1;
    return sodium_bin2hex(pool_alloc(pool, room), room, hash, sizeof hash);
}

bool build_is_among(const char *build, const char *builds)
{
    AUTO(pool_free) struct pool pool = {0};
    return strstr(pool_printf(&pool, ",%s,", builds), pool_printf(&pool, ",%s,", build));
}

void reply_print(const char *text)
{
    printf(REPLY_MARKER "%s\n", text);
    fflush(stdout);
}

void enrolment_print(const Dt__Enrolment *enrolment)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf packed = {0};
    message_pack(enrolment, &packed);
    size_t room = sodium_base64_ENCODED_LEN(packed.len, BASE64);
    char *encoded = pool_alloc(&pool, room);
    sodium_bin2base64(encoded, room, (const uint8_t *)packed.data, packed.len, BASE64);
    reply_print(pool_printf(&pool, REPLY_ENROLMENT " %s", encoded));
}

char *reply_find(struct pool *pool, const struct buf *output)
{
    size_t marker = strlen(REPLY_MARKER);
    for (size_t at = 0; at + marker < output->len; at++) {
        if (memcmp(output->data + at, REPLY_MARKER, marker) != 0)
            continue;
        const char *start = output->data + at + marker;
        const char *end = memchr(start, '\n', output->len - at - marker);
        return end ? text_trim(pool_copy(pool, start, (size_t)(end - start))) : NULL;
    }
    return NULL;
}

int enrolment_check(const Dt__Enrolment *enrolment, struct dt_err *err)
{
    if (enrolment && text_is_name(enrolment->node_id, 64) &&
        enrolment->owner_stream_key.len == STREAM_KEY_BYTES && enrolment->port <= UINT16_MAX &&
        enrolment->stream_port <= UINT16_MAX)
        return 0;
    return dt_fail(err, DT_EPROTO, NULL, "the agent's enrolment is malformed");
}

Dt__Enrolment *enrolment_parse(struct pool *pool, const char *reply, struct dt_err *err)
{
    const char *encoded = text_after(reply, REPLY_ENROLMENT " ");
    size_t room = strlen(reply), size;
    uint8_t *packed = pool_alloc(pool, room);
    Dt__Enrolment *enrolment = NULL;
    if (encoded &&
        sodium_base642bin(packed, room, encoded, strlen(encoded), NULL, &size, NULL, BASE64) == 0)
        enrolment = message_unpack(pool, &dt__enrolment__descriptor, packed, size);
    return enrolment_check(enrolment, err) < 0 ? NULL : enrolment;
}
