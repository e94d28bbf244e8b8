#include "common/env.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

extern char **environ;

const char *env_own(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

struct strings env_own_list(struct pool *pool)
{
    struct strings env = {0};
    for (char **entry = environ; *entry; entry++)
        strings_add(pool, &env, *entry);
    return env;
}

static char **find(const struct strings *env, const char *name, size_t length)
{
    for (size_t i = 0; i < env->count; i++)
        if (strncmp(env->items[i], name, length) == 0 && env->items[i][length] == '=')
            return &env->items[i];
    return NULL;
}

const char *env_get(const struct strings *env, const char *name)
{
    char **entry = find(env, name, strlen(name));
    return entry ? *entry + strlen(name) + 1 : NULL;
}

void env_put(struct pool *pool, struct strings *env, const char *assignment)
{
    char **entry = find(env, assignment, strcspn(assignment, "="));
    if (entry)
        *entry = (char *)assignment;
    else
        strings_add(pool, env, assignment);
}

void env_put_all(struct pool *pool, struct strings *env, char *const *assignments, size_t count)
{
    for (size_t i = 0; i < count; i++)
        env_put(pool, env, assignments[i]);
}

void env_set(struct pool *pool, struct strings *env, const char *name, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    env_put(pool, env, pool_printf(pool, "%s=%s", name, pool_vprintf(pool, format, args)));
    va_end(args);
}

size_t env_name_length(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_')
        length++;
    return isdigit((unsigned char)*text) ? 0 : length;
}

const char *env_own_or(const char *name, const char *otherwise)
{
    return env_own(name) ? env_own(name) : otherwise;
}
