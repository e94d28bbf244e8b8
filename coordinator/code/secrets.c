#include "coordinator/code/secrets.h"

#include <string.h>

#include "common/env.h"
#include "common/text.h"
#include "coordinator/code/credentials.h"
#include "lib/job/redact.h"

#define HIDDEN "***"

static const char *hide_values(struct pool *pool, const char *text, const struct strings *masked)
{
    for (size_t i = 0; i < masked->count; i++) {
        AUTO(buf_free) struct buf out = {0};
        const char *value = masked->items[i];
        for (const char *at; *value && (at = strstr(text, value)); text = at + strlen(value))
            buf_printf(&out, "%.*s" HIDDEN, (int)(at - text), text);
        if (out.len)
            text = pool_printf(pool, "%s%s", buf_text(&out), text);
    }
    return text;
}

static bool has_login_in_url(const char *text)
{
    const char *url = strstr(text, "://");
    size_t host = url ? strcspn(url + 3, "/ \t\"'@") : 0;
    return url && url[3 + host] == '@' && !text_after(url + 3, "git@");
}

const char *secrets_hide_in_line(struct pool *pool, const char *line, const struct strings *masked)
{
    line = redact_named_values(pool, hide_values(pool, line, masked), SOURCE_TEXT);
    return credential_is_in(line) || has_login_in_url(line) ? HIDDEN : line;
}

struct strings secrets_hide_in_words(struct pool *pool, const struct strings *words,
                                     const struct strings *masked)
{
    struct strings shown = {0}, env = env_own_list(pool);
    for (size_t i = 0; i < words->count; i++) {
        const char *word = words->items[i];
        /* dtrain's own flags are --NAME=VALUE, where the value may be NAME=VALUE itself. */
        const char *value = text_after(word, "--env=");
        const char *flag = value ? "--env=" : "";
        bool is_a_name = text_after(word, "--secret=") || text_after(word, "--ssh-key=");
        if (!is_a_name)
            word = redact_named_values(
                pool, redact_word(pool, &env, i ? words->items[i - 1] : "", value ? value : word),
                SHELL_TEXT);
        word = hide_values(pool, word, masked);
        if (credential_is_in(word))
            word = pool_printf(
                pool, "%.*s" HIDDEN,
                word[env_name_length(word + strspn(word, "-")) + strspn(word, "-")] == '='
                    ? (int)strcspn(word, "=") + 1
                    : 0,
                word);
        strings_add(pool, &shown, pool_printf(pool, "%s%s", flag, word));
    }
    return shown;
}

char *secrets_hide_in_command(struct pool *pool, const struct strings *words,
                              const struct strings *masked)
{
    struct strings shown = secrets_hide_in_words(pool, words, masked);
    for (size_t i = 0; i < shown.count; i++)
        shown.items[i] = text_shell_quote(pool, shown.items[i]);
    return strings_join(pool, &shown, " ");
}
