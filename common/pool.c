#include "common/pool.h"

#include <sodium.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Under ASan every allocation gets a block of its own, so that overruns are seen. */
#ifdef __SANITIZE_ADDRESS__
enum {
    SHARED_BLOCK_SIZE = 0,
    ALIGNMENT = 1
};
#else
enum {
    SHARED_BLOCK_SIZE = 4000,
    ALIGNMENT = alignof(max_align_t)
};
#endif

struct pool_block {
    struct pool_block *older;
    size_t size, used;
    max_align_t data[];
};

static void *checked(void *memory)
{
    if (!memory) {
        fputs("dtrain: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xcalloc(size_t count, size_t size)
{
    return checked(calloc(MAX(count, 1), MAX(size, 1)));
}

void *xrealloc(void *old, size_t size)
{
    return checked(realloc(old, MAX(size, 1)));
}

void *pool_alloc(struct pool *pool, size_t size)
{
    size = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    struct pool_block *block = pool->newest;
    if (!block || block->size - block->used < size) {
        size_t room = MAX(size, (size_t)SHARED_BLOCK_SIZE);
        block = xcalloc(1, sizeof *block + room);
        block->size = room;
        block->older = pool->newest;
        pool->newest = block;
        pool->total += room;
    }
    block->used += size;
    return (char *)block->data + block->used - size;
}

void *pool_copy(struct pool *pool, const void *data, size_t size)
{
    void *copy = pool_alloc(pool, size + 1);
    return size ? memcpy(copy, data, size) : copy;
}

char *pool_string(struct pool *pool, const char *text)
{
    return pool_copy(pool, text, strlen(text));
}

char *pool_vprintf(struct pool *pool, const char *format, va_list args)
{
    va_list again;
    va_copy(again, args);
    size_t size = (size_t)vsnprintf(NULL, 0, format, again) + 1;
    va_end(again);
    char *text = pool_alloc(pool, size);
    vsnprintf(text, size, format, args);
    return text;
}

char *pool_printf(struct pool *pool, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = pool_vprintf(pool, format, args);
    va_end(args);
    return text;
}

void pool_free(struct pool *pool)
{
    while (pool->newest) {
        struct pool_block *block = pool->newest;
        pool->newest = block->older;
        sodium_memzero(block->data, block->used);
        free(block);
    }
    pool->total = 0;
}

void *pool_grow(struct pool *pool, void *items, size_t count, size_t item_size)
{
    /* The capacity is implied: it doubles whenever the count reaches a power of two. */
    if (count & (count - 1))
        return items;
    void *larger = pool_alloc(pool, (MAX(count * 2, 1) + 1) * item_size);
    return count ? memcpy(larger, items, count * item_size) : larger;
}

void strings_add(struct pool *pool, struct strings *list, const char *text)
{
    POOL_APPEND(pool, list->items, list->count, (char *)text);
}

void strings_add_all(struct pool *pool, struct strings *list, char *const *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        strings_add(pool, list, items[i]);
}

bool strings_contain(const struct strings *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], text) == 0)
            return true;
    return false;
}

char *strings_join(struct pool *pool, const struct strings *list, const char *separator)
{
    size_t size = 1;
    for (size_t i = 0; i < list->count; i++)
        size += strlen(list->items[i]) + strlen(separator);
    char *joined = pool_alloc(pool, size), *end = joined;
    for (size_t i = 0; i < list->count; i++)
        end = stpcpy(stpcpy(end, i ? separator : ""), list->items[i]);
    return joined;
}
