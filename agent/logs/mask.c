#include "agent/logs/mask.h"

#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "lib/job/job_state.h"

#define HIDDEN "***"

enum {
    SHORTEST_PIECE = 8 /* less than a line says little, and would blot out ordinary words */
};

/* What is looked for: each secret, and the parts that survive its being printed another way. */
struct mask_index {
    struct pool pool;
    struct strings by_first_byte[256];
};

static void index_add(struct mask_index *index, const char *text, size_t length, size_t shortest)
{
    if (length < shortest)
        return;
    struct strings *alike = &index->by_first_byte[(uint8_t)*text];
    const char *copy = pool_copy(&index->pool, text, length);
    if (!strings_contain(alike, copy))
        strings_add(&index->pool, alike, copy);
}

/* repr(), JSON and the shells each spell these in their own way. */
static bool is_escaped(char byte)
{
    return byte < ' ' || byte > '~' || strchr("\"'\\", byte);
}

static void index_line(struct mask_index *index, const char *line)
{
    index_add(index, line, strlen(line), SHORTEST_MASKED);
    for (const char *piece = line; *piece;) {
        size_t length = 0;
        while (!is_escaped(piece[length]))
            length++;
        index_add(index, piece, length, SHORTEST_PIECE);
        piece += length;
        /* A key in JSON has these for its line ends, and is printed with real ones. */
        piece += text_after(piece, "\\n") ? 2 : *piece != '\0';
    }
}

static struct mask_index *index_make(const struct mask *mask)
{
    struct mask_index *index = xcalloc(1, sizeof *index);
    for (size_t i = 0; i < mask->secret_count; i++) {
        index_add(index, mask->secrets[i], strlen(mask->secrets[i]), 1);
        char *rest = pool_string(&index->pool, mask->secrets[i]);
        for (char *line; (line = text_split(&rest, '\n'));)
            index_line(index, text_trim(line));
    }
    return index;
}

/* The length of the longest secret at `at`, 0 for none, or -1 if more input must decide. */
static ptrdiff_t secret_at(const struct mask *mask, const char *at, size_t left, bool more_follows)
{
    const struct strings *alike = &mask->index->by_first_byte[(uint8_t)*at];
    size_t longest = 0;
    for (size_t i = 0; i < alike->count; i++) {
        const char *secret = alike->items[i];
        size_t same = 1;
        while (same < left && secret[same] && secret[same] == at[same])
            same++;
        if (!secret[same])
            longest = MAX(longest, same);
        else if (same == left && more_follows)
            return -1;
    }
    return (ptrdiff_t)longest;
}

static void release(struct mask *mask, bool more_follows, struct buf *out)
{
    mask->index = mask->index ? mask->index : index_make(mask);
    const char *data = buf_text(&mask->held);
    size_t copied = 0, at = 0, size = mask->held.len;
    while (at < size) {
        ptrdiff_t length = secret_at(mask, data + at, size - at, more_follows);
        if (length < 0)
            break;
        if (length == 0) {
            at++;
            continue;
        }
        buf_add(out, data + copied, at - copied);
        buf_add_text(out, HIDDEN);
        copied = at += (size_t)length;
    }
    buf_add(out, data + copied, at - copied);
    buf_drop_front(&mask->held, at);
}

void mask_feed(struct mask *mask, const char *data, size_t size, struct buf *out)
{
    buf_add(mask->secret_count ? &mask->held : out, data, size);
    if (mask->secret_count)
        release(mask, true, out);
}

void mask_finish(struct mask *mask, struct buf *out)
{
    release(mask, false, out);
    buf_free(&mask->held);
    pool_free(&mask->index->pool);
    free(mask->index);
    mask->index = NULL;
}
