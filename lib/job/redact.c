#include "lib/job/redact.h"

#include <string.h>
#include <strings.h>

#include "common/text.h"
#include "lib/job/job_state.h"

static bool names_a_secret(struct pool *pool, const char *word)
{
    static const char *const endings[] = {"token",    "key",    "secret",
                                          "password", "passwd", "credentials"};
    const char *name = pool_copy(pool, word, strcspn(word, "="));
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (strlen(name) >= strlen(endings[i]) &&
            strcasecmp(name + strlen(name) - strlen(endings[i]), endings[i]) == 0)
            return true;
    return false;
}

const char *redact_word(struct pool *pool, const struct strings *env, const char *before,
                        const char *word)
{
    if (*before == '-' && !strchr(before, '=') && names_a_secret(pool, before))
        return "***";
    if (strchr(word, '=') && names_a_secret(pool, word))
        return pool_printf(pool, "%.*s=***", (int)strcspn(word, "="), word);
    const char *url = strstr(word, "://");
    if (url && strpbrk(url, "@?"))
        return pool_printf(pool, "%.*s://***", (int)(url - word), word);
    for (size_t i = 0; i < env->count; i++) {
        const char *value = strchr(env->items[i], '=');
        if (value && strlen(value) > SHORTEST_MASKED && names_a_secret(pool, env->items[i]) &&
            strstr(word, value + 1))
            return "***";
    }
    return word;
}

char *redact_command(struct pool *pool, const struct strings *env, const struct strings *words)
{
    struct strings shown = {0};
    for (size_t i = 0; i < words->count; i++) {
        const char *word = redact_word(pool, env, i ? words->items[i - 1] : "", words->items[i]);
        strings_add(pool, &shown, word == words->items[i] ? text_shell_quote(pool, word) : word);
    }
    return strings_join(pool, &shown, " ");
}
