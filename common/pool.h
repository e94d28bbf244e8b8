/* Memory. Running out of it ends the process, so none of these return NULL. */
#pragma once

#include <stdarg.h>

#include "common/base.h"

void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xrealloc(void *old, size_t size) __attribute__((returns_nonnull));

/* Many allocations with one owner, wiped and freed together. Start from {0}; one thread each. */
struct pool {
    struct pool_block *newest;
    size_t total;
};

/* Zeroed memory that lives until pool_free(). */
void *pool_alloc(struct pool *pool, size_t size) __attribute__((returns_nonnull));
/* With a NUL after it. */
void *pool_copy(struct pool *pool, const void *data, size_t size) __attribute__((returns_nonnull));
char *pool_string(struct pool *pool, const char *text);
char *pool_printf(struct pool *pool, const char *format, ...) PRINTF_LIKE(2, 3);
char *pool_vprintf(struct pool *pool, const char *format, va_list args) PRINTF_LIKE(2, 0);
/* Leaves the pool empty and usable. */
void pool_free(struct pool *pool);

/* Room for one more item, and a zeroed one after it, in an array that only this has grown. */
void *pool_grow(struct pool *pool, void *items, size_t count, size_t item_size);

#define POOL_NEW(pool, type, count) ((type *)pool_alloc(pool, (count) * sizeof(type)))
#define POOL_APPEND(pool, items, count, item)                                                      \
    do {                                                                                           \
        (items) = pool_grow(pool, items, count, sizeof(__typeof__(*(items))));                     \
        (items)[count] = (item);                                                                   \
        (count)++;                                                                                 \
    } while (0)

/* A list of strings that ends in NULL once it has an item, as argv does. */
struct strings {
    char **items;
    size_t count;
};

/* Both keep the pointers that they are given. */
void strings_add(struct pool *pool, struct strings *list, const char *text);
void strings_add_all(struct pool *pool, struct strings *list, char *const *items, size_t count);
bool strings_contain(const struct strings *list, const char *text);
char *strings_join(struct pool *pool, const struct strings *list, const char *separator);

/* For a list of the given string arguments. */
#define STRINGS_ADD(pool, list, ...)                                                               \
    strings_add_all(pool, list, (char *const *)(const char *[]){__VA_ARGS__},                      \
                    sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *))
