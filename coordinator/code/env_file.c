#include "coordinator/code/env_file.h"

#include <stdlib.h>
#include <string.h>

#include "common/env.h"
#include "common/files.h"
#include "common/text.h"
#include "coordinator/ui/say.h"

#define FILE_LIMIT (256 * KIB)
#define VALUE_LIMIT (128 * KIB)
#define EXPANDED_LIMIT (64 * MIB) /* references can multiply a small file */

/* A no-break space too, as text pasted from a page brings those. */
static size_t blank_length(const char *at)
{
    return *at == ' ' || *at == '\t' ? 1 : text_after(at, "\xc2\xa0") ? 2 : 0;
}

static const char *skip_blanks(const char *at)
{
    while (blank_length(at))
        at += blank_length(at);
    return at;
}

static bool ends_line(const char *at)
{
    return !*at || *at == '\n' || *at == '#';
}

struct value {
    struct buf text;
    const struct strings *earlier; /* the variables so far */
};

static void value_free(struct value *value)
{
    buf_free(&value->text);
}

/* ${NAME} or ${NAME:-DEFAULT}. Returns its closing brace, or NULL if `at` starts neither. */
static const char *expand(const char *at, struct value *value)
{
    const char *start = text_after(at, "${");
    size_t length = start ? env_name_length(start) : 0;
    if (!length)
        return NULL;
    const char *fallback = text_after(start + length, ":-"),
               *end = fallback ? fallback + strcspn(fallback, "}\n") : start + length;
    if (*end != '}')
        return NULL;
    AUTO(pool_free) struct pool pool = {0};
    const char *name = pool_copy(&pool, start, length), *known = env_get(value->earlier, name);
    known = known ? known : getenv(name);
    if (!known && !fallback)
        say_warning("an env file uses ${%s}, which is not set, and so is empty", name);
    if (!known)
        known = fallback ? pool_copy(&pool, fallback, (size_t)(end - fallback)) : "";
    if (value->text.len <= VALUE_LIMIT)
        buf_add_text(&value->text, known);
    return end;
}

/* Returns what follows the closing quote, or NULL if there is none. */
static const char *read_quoted(const char *at, struct value *value)
{
    for (char quote = *at++; *at != quote; at++) {
        if (!*at)
            return NULL;
        const char *brace = quote == '"' ? expand(at, value) : NULL;
        if (brace) {
            at = brace;
            continue;
        }
        bool escape = quote == '"' && *at == '\\' && at[1] && strchr("\"\\n$", at[1]);
        at += escape;
        buf_add(&value->text, escape && *at == 'n' ? "\n" : at, 1);
    }
    return at + 1;
}

static const char *read_plain(const char *at, struct value *value)
{
    at = blank_length(at) && *skip_blanks(at) != '#' ? skip_blanks(at) : at;
    for (; *at && *at != '\n' && !(blank_length(at) && ends_line(skip_blanks(at))); at++) {
        const char *brace = expand(at, value);
        if (brace)
            at = brace;
        else
            buf_add(&value->text, at, 1);
    }
    return at;
}

/* Returns where the entry ends, or NULL. */
static const char *read_entry(struct pool *pool, const char *at, struct strings *env,
                              struct dt_err *err)
{
    if (text_after(at, "export") && blank_length(text_after(at, "export")))
        at = skip_blanks(text_after(at, "export"));
    const char *name = pool_copy(pool, at, env_name_length(at));
    at = skip_blanks(at + strlen(name));
    if (*name && ends_line(at) && env_own(name)) { /* a bare name passes on this laptop's value */
        env_set(pool, env, name, "%s", env_own(name));
        return at;
    }
    if (!*name || *at != '=') {
        dt_err_set(err, DT_EINVAL, NULL, "expected NAME=value, %s",
                   *name && ends_line(at) ? "or the name of a variable that is set here"
                                          : "with only letters, digits and '_' in the name");
        return NULL;
    }
    at++;
    AUTO(value_free) struct value value = {.earlier = env};
    const char *start = skip_blanks(at);
    at = *start == '"' || *start == '\'' ? read_quoted(start, &value) : read_plain(at, &value);
    if (!at || !ends_line(skip_blanks(at))) {
        dt_err_set(err, DT_EINVAL, NULL, "the value of %s has %s", name,
                   at ? "text after its closing quote" : "no closing quote");
        return NULL;
    }
    if (value.text.len > VALUE_LIMIT || pool->total > EXPANDED_LIMIT) {
        dt_err_set(err, DT_ELIMIT, "send it as a file",
                   "%s is longer than 128 KiB, or the variables are too large together", name);
        return NULL;
    }
    env_set(pool, env, name, "%s", buf_text(&value.text));
    return at;
}

int env_file_parse(struct pool *pool, const char *text, struct strings *env, struct dt_err *err)
{
    for (const char *at = text; *at; at += *at == '\n') {
        const char *start = at = skip_blanks(at);
        if (!ends_line(at) && !(at = read_entry(pool, at, env, err))) {
            size_t line = 1;
            for (; text < start; text++)
                line += *text == '\n';
            return dt_wrap(err, "line %zu", line);
        }
        at += strcspn(at, "\n");
    }
    return 0;
}

int env_file_read(struct pool *pool, const char *path, struct strings *env, struct dt_err *err)
{
    AUTO(buf_free) struct buf text = {0};
    if (file_read_text(path, FILE_LIMIT, &text, err) < 0)
        return -1;
    return env_file_parse(pool, buf_text(&text), env, err) < 0 ? dt_wrap(err, "%s", path) : 0;
}
