/* Strings, and making other people's bytes safe to show. */
#pragma once

#include "common/buf.h"
#include "common/err.h"
#include "common/pool.h"

#define NO_BREAK_SPACE "\xc2\xa0"

bool text_equal(const char *left, const char *right);
bool text_is_among(const char *word, const char *const *names); /* which end with NULL */
/* What follows `prefix`, or NULL if the text does not start with it. */
const char *text_after(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
bool text_contains_any_case(const char *text, const char *part);
bool text_mentions_any(const char *text, const char *const *parts); /* the same; ends with NULL */
/* Copies as much as fits, always with a NUL. */
void text_copy(char *out, size_t size, const char *text);
/* Both work in place. text_split() returns the next field, or NULL after the last. */
char *text_trim(char *text);
char *text_split(char **rest, char separator);
/* One to `limit` letters, digits, '-', '_' and '.', led by a letter or digit. */
bool text_is_name(const char *text, size_t limit);
const char *text_plural(size_t count);
char *text_random_hex(struct pool *pool, size_t bytes);
char *text_hex(struct pool *pool, const void *data, size_t size);
char *text_base64(struct pool *pool, const void *data, size_t size);
/* In place. Pasted text brings no-break spaces. */
char *text_with_plain_spaces(char *text);

/* Both append the text with "\n" line ends and without UTF-8's byte order mark. The second appends
 * nothing and fails, with DT_EINVAL and the line, unless it is UTF-8 with no NUL. */
void text_add_plain_lines(struct buf *out, const char *data, size_t size);
int text_decode(const char *data, size_t size, struct buf *out, struct dt_err *err);

/* The bytes of the printable character, or tab, that the text starts with. 0 if it does not. */
size_t text_character_length(const char *text, size_t size);

enum colours {
    DROP_COLOURS,
    KEEP_COLOURS
};

/* Appends valid UTF-8 that cannot steer a terminal: escape sequences are dropped, and other
 * control characters but tab, and stray bytes, are spelled \xNN. */
void text_add_printable(struct buf *out, const char *data, size_t size, enum colours colours);
char *text_printable(struct pool *pool, const char *text);
size_t text_width(const char *printable);
/* At most `width` characters, ending in "..." if it had to be cut. */
char *text_shorten(struct pool *pool, const char *printable, size_t width);

/* One word for a POSIX shell. */
char *text_shell_quote(struct pool *pool, const char *text);

/* Finds what a mistyped word was meant to be: offer it every candidate, then read `best`. */
struct nearest {
    const char *typed;
    const char *best; /* NULL while nothing is close enough */
    size_t distance;
};

void nearest_offer(struct nearest *nearest, const char *candidate);
/* As strcmp, but "step-9" comes before "step-10". Only GNU's libc has strverscmp. */
int text_compare_naturally(const char *one, const char *other);
