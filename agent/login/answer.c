#include "agent/login/answer.h"

#include <string.h>

#include "common/env.h"

struct answer answer_own(struct pool *pool)
{
    return (struct answer){traits_own(), "", "", "", env_own_list(pool)};
}

static void add_text(struct buf *out, const char *text)
{
    buf_add(out, text, strlen(text) + 1);
}

/* The traits, and then strings with their NULs. An empty one ends the environment. */
void answer_write(const struct answer *answer, struct buf *out)
{
    buf_add(out, &answer->traits, sizeof answer->traits);
    add_text(out, answer->shell);
    add_text(out, answer->functions);
    add_text(out, answer->problem);
    for (size_t i = 0; i < answer->env.count; i++)
        if (*answer->env.items[i])
            add_text(out, answer->env.items[i]);
    add_text(out, "");
}

bool answer_read(struct pool *pool, const struct buf *bytes, struct answer *answer)
{
    struct answer read = {0};
    if (bytes->len < sizeof read.traits)
        return false;
    const char *at = pool_copy(pool, bytes->data, bytes->len), *end = at + bytes->len;
    memcpy(&read.traits, at, sizeof read.traits);
    at += sizeof read.traits;
    const char **const texts[] = {&read.shell, &read.functions, &read.problem};
    for (size_t i = 0; i < COUNT_OF(texts) && at < end; i++, at += strlen(at) + 1)
        *texts[i] = at;
    for (; at < end && *at; at += strlen(at) + 1)
        strings_add(pool, &read.env, at);
    if (at < end)
        *answer = read;
    return at < end;
}
