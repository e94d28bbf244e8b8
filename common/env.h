/* Environments, as lists of "NAME=value". */
#pragma once

#include "common/pool.h"

/* This process's value, or NULL if it is unset or empty. */
const char *env_own(const char *name);
const char *env_own_or(const char *name, const char *otherwise);
struct strings env_own_list(struct pool *pool);

const char *env_get(const struct strings *env, const char *name);
/* Replaces any earlier value. Keeps the pointer. */
void env_put(struct pool *pool, struct strings *env, const char *assignment);
void env_put_all(struct pool *pool, struct strings *env, char *const *assignments, size_t count);
void env_set(struct pool *pool, struct strings *env, const char *name, const char *format, ...)
    PRINTF_LIKE(4, 5);
/* The length of the variable name that `text` starts with. */
size_t env_name_length(const char *text);
