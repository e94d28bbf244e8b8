#include "common/words.h"

#include <string.h>

#include "common/text.h"

#define BLANKS " \t\n"

static const char *skip_to_word(const char *at)
{
    for (;;) {
        at += strspn(at, BLANKS);
        if (*at == '#')
            at += strcspn(at, "\n");
        else if (text_after(at, "\\\n"))
            at += 2;
        else
            return at;
    }
}

static bool is_escape(const char *at, char quote)
{
    return *at == '\\' && at[1] && (!quote || (quote == '"' && strchr("\"\\$`\n", at[1])));
}

/* Returns where the word ends, or NULL. */
static const char *read_word(const char *at, struct buf *word, struct dt_err *err)
{
    char quote = 0;
    for (; *at && (quote || !strchr(BLANKS, *at)); at++) {
        if (is_escape(at, quote)) {
            at++;
            if (*at != '\n')
                buf_add(word, at, 1);
        } else if (*at == quote) {
            quote = 0;
        } else if (!quote && (*at == '"' || *at == '\'')) {
            quote = *at;
        } else {
            buf_add(word, at, 1);
        }
    }
    if (quote)
        dt_err_set(err, DT_EUSAGE, "close it, or put a backslash before it",
                   "a %s quote is never closed", quote == '"' ? "double" : "single");
    return quote ? NULL : at;
}

int text_split_words(struct pool *pool, const char *text, struct strings *out, struct dt_err *err)
{
    struct strings words = {0};
    for (const char *at = skip_to_word(text); *at; at = skip_to_word(at)) {
        AUTO(buf_free) struct buf word = {0};
        at = read_word(at, &word, err);
        if (!at)
            return -1;
        strings_add(pool, &words, pool_string(pool, buf_text(&word)));
    }
    strings_add_all(pool, out, words.items, words.count);
    return 0;
}
