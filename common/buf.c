#include "common/buf.h"

#include <stdlib.h>
#include <string.h>

#include "common/pool.h"

char *buf_reserve(struct buf *buf, size_t size)
{
    if (!buf->data || buf->cap - buf->len <= size) {
        buf->cap = MAX(buf->len + size + 64, buf->cap + buf->cap / 2);
        buf->data = xrealloc(buf->data, buf->cap);
    }
    return buf->data + buf->len;
}

void buf_add(struct buf *buf, const void *data, size_t size)
{
    if (size)
        memcpy(buf_reserve(buf, size), data, size);
    buf->len += size;
}

void buf_add_text(struct buf *buf, const char *text)
{
    buf_add(buf, text, strlen(text));
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    AUTO(pool_free) struct pool pool = {0};
    va_list args;
    va_start(args, format);
    buf_add_text(buf, pool_vprintf(&pool, format, args));
    va_end(args);
}

void buf_drop_front(struct buf *buf, size_t size)
{
    buf->len -= size;
    if (size && buf->len)
        memmove(buf->data, buf->data + size, buf->len);
}

char *buf_text(struct buf *buf)
{
    *buf_reserve(buf, 0) = '\0';
    return buf->data;
}

void buf_free(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){0};
}

void le_put(void *out, uint64_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)out)[i] = (uint8_t)(value >> (8 * i));
}

uint64_t le_get(const void *in, size_t size)
{
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++)
        value |= (uint64_t)((const uint8_t *)in)[i] << (8 * i);
    return value;
}
