/* A growing run of bytes. Start from {0}. */
#pragma once

#include "common/base.h"

struct buf {
    char *data;
    size_t len, cap;
};

/* Room for `size` more bytes. The caller fills it and adds to `len`. */
char *buf_reserve(struct buf *buf, size_t size) __attribute__((returns_nonnull));
void buf_add(struct buf *buf, const void *data, size_t size);
void buf_add_text(struct buf *buf, const char *text);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);
void buf_drop_front(struct buf *buf, size_t size);
/* The contents with a NUL after them, valid until the next change. */
char *buf_text(struct buf *buf) __attribute__((returns_nonnull));
void buf_free(struct buf *buf);

/* Little-endian integers of `size` bytes, for wire and disk formats. */
void le_put(void *out, uint64_t value, size_t size);
uint64_t le_get(const void *in, size_t size);
