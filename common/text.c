#include "common/text.h"

#include <ctype.h>
#include <jansson.h>
#include <sodium.h>
#include <string.h>
#include <strings.h>

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define UTF8_MARK "\xef\xbb\xbf"
#define SAVE_AS_UTF8                                                                               \
    "save it as UTF-8; PowerShell's > writes UTF-16, and Out-File -Encoding utf8 does not"

bool text_equal(const char *left, const char *right)
{
    return strcmp(left, right) == 0;
}

const char *text_after(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && text_equal(text + length - tail, suffix);
}

bool text_contains_any_case(const char *text, const char *part)
{
    for (size_t length = strlen(part); *text; text++)
        if (strncasecmp(text, part, length) == 0)
            return true;
    return false;
}

bool text_mentions_any(const char *text, const char *const *parts)
{
    while (*parts && !text_contains_any_case(text, *parts))
        parts++;
    return *parts;
}

void text_copy(char *out, size_t size, const char *text)
{
    size_t length = strnlen(text, size - 1);
    memmove(out, text, length);
    out[length] = '\0';
}

char *text_trim(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (size_t end = strlen(text); end && isspace((unsigned char)text[end - 1]);)
        text[--end] = '\0';
    return text;
}

char *text_split(char **rest, char separator)
{
    char *field = *rest;
    if (field && (*rest = strchr(field, separator)))
        *(*rest)++ = '\0';
    return field;
}

bool text_is_name(const char *text, size_t limit)
{
    size_t length = strspn(text, LETTERS_AND_DIGITS "-_.");
    return isalnum((unsigned char)*text) && !text[length] && length <= limit;
}

const char *text_plural(size_t count)
{
    return count == 1 ? "" : "s";
}

char *text_random_hex(struct pool *pool, size_t bytes)
{
    unsigned char *random = pool_alloc(pool, bytes);
    randombytes_buf(random, bytes);
    return sodium_bin2hex(pool_alloc(pool, bytes * 2 + 1), bytes * 2 + 1, random, bytes);
}

void text_add_plain_lines(struct buf *out, const char *data, size_t size)
{
    const size_t mark = strlen(UTF8_MARK);
    for (size_t at = size >= mark && !memcmp(data, UTF8_MARK, mark) ? mark : 0; at < size;) {
        const char *carriage_return = memchr(data + at, '\r', size - at);
        size_t end = carriage_return ? (size_t)(carriage_return - data) : size;
        buf_add(out, data + at, end - at);
        at = end + 1;
        bool ends_line_alone = carriage_return && (at == size || data[at] != '\n');
        if (ends_line_alone)
            buf_add(out, "\n", 1);
    }
}

/* Jansson makes a string only of UTF-8. It is the one such check that the static agent has. */
static bool is_utf8_text(const char *data, size_t size)
{
    json_t *string = json_stringn(data, size);
    bool is_text = string && !memchr(data, '\0', size);
    json_decref(string);
    return is_text;
}

int text_decode(const char *data, size_t size, struct buf *out, struct dt_err *err)
{
    AUTO(buf_free) struct buf text = {0};
    text_add_plain_lines(&text, data, size);
    const char *start = buf_text(&text);
    for (size_t line = 1, at = 0, length; at < text.len; line++, at += length + 1) {
        const char *end = memchr(start + at, '\n', text.len - at);
        length = end ? (size_t)(end - start) - at : text.len - at;
        if (!is_utf8_text(start + at, length))
            return dt_fail(err, DT_EINVAL, SAVE_AS_UTF8, "line %zu is not UTF-8 text", line);
    }
    buf_add(out, start, text.len);
    return 0;
}

size_t text_character_length(const char *text, size_t size)
{
    const uint8_t *data = (const uint8_t *)text;
    static const uint32_t smallest[] = {0, 0, 0xa0, 0x800, 0x10000};
    if ((uint8_t)(data[0] - 0x20) < 0x5f || data[0] == '\t')
        return 1;
    size_t length = data[0] >= 0xf0 ? 4 : data[0] >= 0xe0 ? 3 : 2;
    if (data[0] < 0xc2 || data[0] > 0xf4 || length > size)
        return 0;
    uint32_t point = data[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((data[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (data[i] & 0x3f);
    }
    bool surrogate = point >= 0xd800 && point <= 0xdfff;
    return point < smallest[length] || point > 0x10ffff || surrogate ? 0 : length;
}

/* The length of the complete "ESC [ ... letter" sequence at `data`, or 0. */
static size_t sequence_length(const uint8_t *data, size_t size)
{
    if (size < 3 || data[0] != 0x1b || data[1] != '[')
        return 0;
    size_t end = 2;
    while (end < size && data[end] >= 0x20 && data[end] < 0x40)
        end++;
    return end < size && data[end] >= 0x40 && data[end] < 0x7f ? end + 1 : 0;
}

static bool sets_colour(const char *sequence, size_t length)
{
    return sequence[length - 1] == 'm' && strspn(sequence + 2, "0123456789;:") == length - 3;
}

/* The length of the run of printable ASCII and tabs. All log output passes here, so it goes eight
 * bytes at a time: a byte's top bit ends up set if it is below 0x20 or above 0x7e. */
static size_t plain_length(const uint8_t *bytes, size_t size)
{
    const uint64_t ones = UINT64_MAX / 0xff;
    size_t length = 0;
    for (uint64_t word; size - length >= sizeof word; length += sizeof word) {
        memcpy(&word, bytes + length, sizeof word);
        if ((word | (word - 0x20 * ones) | (word + ones)) & 0x80 * ones)
            break;
    }
    while (length < size && ((uint8_t)(bytes[length] - 0x20) < 0x5f || bytes[length] == '\t'))
        length++;
    return length;
}

void text_add_printable(struct buf *out, const char *data, size_t size, enum colours colours)
{
    const uint8_t *bytes = (const uint8_t *)data;
    for (size_t at = 0, length; at < size; at += length) {
        length = plain_length(bytes + at, size - at);
        if (length || (length = text_character_length(data + at, size - at))) {
            buf_add(out, data + at, length);
        } else if ((length = sequence_length(bytes + at, size - at))) {
            if (colours == KEEP_COLOURS && sets_colour(data + at, length))
                buf_add(out, data + at, length);
        } else {
            char spelled[] = "\\xNN";
            sodium_bin2hex(spelled + 2, 3, bytes + at, 1);
            buf_add_text(out, spelled);
            length = 1;
        }
    }
}

char *text_printable(struct pool *pool, const char *text)
{
    AUTO(buf_free) struct buf out = {0};
    text_add_printable(&out, text, strlen(text), DROP_COLOURS);
    return pool_string(pool, buf_text(&out));
}

static bool starts_character(char byte)
{
    return (byte & 0xc0) != 0x80;
}

size_t text_width(const char *printable)
{
    size_t width = 0;
    for (; *printable; printable++)
        width += starts_character(*printable);
    return width;
}

char *text_shorten(struct pool *pool, const char *printable, size_t width)
{
    if (text_width(printable) <= width)
        return pool_string(pool, printable);
    int end = 0;
    for (size_t kept = 0; kept + 3 < width || !starts_character(printable[end]); end++)
        kept += starts_character(printable[end]);
    return pool_printf(pool, "%.*s...", end, printable);
}

char *text_shell_quote(struct pool *pool, const char *text)
{
    if (*text && !text[strspn(text, LETTERS_AND_DIGITS "-_./:@=,+")])
        return pool_string(pool, text);
    AUTO(buf_free) struct buf inner = {0};
    for (; *text; text++)
        buf_add(&inner, *text == '\'' ? "'\\''" : text, *text == '\'' ? 4 : 1);
    return pool_printf(pool, "'%s'", buf_text(&inner));
}

enum {
    LONGEST_COMPARED = 40
};

/* Insertions, deletions, replacements and swaps of neighbours. */
static size_t edit_distance(const char *left, const char *right)
{
    size_t rows = strnlen(left, LONGEST_COMPARED), columns = strnlen(right, LONGEST_COMPARED);
    uint8_t cost[LONGEST_COMPARED + 1][LONGEST_COMPARED + 1] = {{0}};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            int best = (int)MAX(i, j);
            if (i && j) {
                best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
                best = MIN(best, cost[i - 1][j - 1] + (left[i - 1] != right[j - 1]));
            }
            if (i > 1 && j > 1 && left[i - 1] == right[j - 2] && left[i - 2] == right[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)best;
        }
    }
    return cost[rows][columns];
}

void nearest_offer(struct nearest *nearest, const char *candidate)
{
    size_t length = strlen(nearest->typed);
    size_t distance = edit_distance(nearest->typed, candidate);
    if (length >= 3 && text_after(candidate, nearest->typed))
        distance = MIN(distance, 1);
    if (distance <= 1 + length / 4 && (!nearest->best || distance < nearest->distance)) {
        nearest->best = candidate;
        nearest->distance = distance;
    }
}

char *text_hex(struct pool *pool, const void *data, size_t size)
{
    return sodium_bin2hex(pool_alloc(pool, 2 * size + 1), 2 * size + 1, data, size);
}

char *text_base64(struct pool *pool, const void *data, size_t size)
{
    size_t room = sodium_base64_encoded_len(size, sodium_base64_VARIANT_ORIGINAL);
    return sodium_bin2base64(pool_alloc(pool, room), room, data, size,
                             sodium_base64_VARIANT_ORIGINAL);
}

char *text_with_plain_spaces(char *text)
{
    char *out = text;
    for (const char *at = text; *at; at++, out++) {
        *out = *at;
        if (text_after(at, NO_BREAK_SPACE)) {
            *out = ' ';
            at++;
        }
    }
    *out = '\0';
    return text;
}

bool text_is_among(const char *word, const char *const *names)
{
    while (*names && !text_equal(*names, word))
        names++;
    return *names;
}

int text_compare_naturally(const char *one, const char *other)
{
    for (; *one && *other; one++, other++) {
        size_t digits = strspn(one, "0123456789"), others = strspn(other, "0123456789");
        if (digits && others && digits != others)
            return digits < others ? -1 : 1;
        if (*one != *other)
            break;
    }
    return (unsigned char)*one - (unsigned char)*other;
}
