#include "lib/job/redact.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "common/text.h"
#include "lib/job/job_state.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

enum {
    SHORTEST_RANDOM = 12
};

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
    bool is_flag_or_markup = text_after(word, "--") || (*word == '<' && text_ends_with(word, ">"));
    if (*before == '-' && !strchr(before, '=') && names_a_secret(pool, before) &&
        !is_flag_or_markup)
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

/* Code has many a key that is no secret, and its value is then a name or an expression. */
static bool looks_random(const char *value, size_t length)
{
    bool has_digit = false, has_letter = false;
    for (size_t i = 0; i < length; i++) {
        has_digit |= isdigit((unsigned char)value[i]) != 0;
        has_letter |= isalpha((unsigned char)value[i]) != 0;
    }
    return length >= SHORTEST_RANDOM && has_digit && has_letter && strcspn(value, "([<") >= length;
}

const char *redact_named_values(struct pool *pool, const char *text, enum text_kind kind)
{
    AUTO(buf_free) struct buf out = {0};
    for (const char *at = text; *at;) {
        size_t name = strspn(at, NAME_CHARACTERS), gap = name ? strspn(at + name, "\"' \t:=") : 1;
        const char *value = at + name + gap;
        bool is_quoted = name && gap && strchr("\"'", value[-1]) && gap > 1;
        size_t length = strcspn(value, is_quoted ? "\"'\n" : " \t\n\"',;&|)}");
        bool is_given = name && gap && (*at == '-' || strcspn(at + name, ":=") < gap);
        bool is_secret = is_given && length && !strchr("-$<", *value) &&
                         names_a_secret(pool, pool_copy(pool, at, name)) &&
                         (kind == SHELL_TEXT || looks_random(value, length));
        buf_add(&out, at, name + gap);
        buf_add_text(&out, is_secret ? "***" : "");
        at = value + (is_secret ? length : 0);
    }
    return pool_string(pool, buf_text(&out));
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
