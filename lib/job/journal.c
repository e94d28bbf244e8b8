#include "lib/job/journal.h"

#include <ctype.h>
#include <sodium.h>
#include <string.h>

#include "common/text.h"

enum {
    PIECE_LIMIT = 900, /* Slurm passes on 1,024 bytes at a time */
    MOST_DIGITS = 9
};

static const char *const source_names[] = {[-LOG_SOURCE_SETUP] = "setup",
                                           [-LOG_SOURCE_NOTE] = "dtrain",
                                           [-JOURNAL_SOURCE_STATUS] = "status"};

/* Returns how much of the data it has taken. */
static size_t add_spelled(struct buf *out, const char *data, size_t size)
{
    size_t at = 0;
    while (at < size && data[at] != '\n' && out->len < PIECE_LIMIT) {
        size_t length = text_character_length(data + at, size - at);
        bool looks_spelled = data[at] == '\\' && at + 1 < size && data[at + 1] == 'x';
        if (length && !looks_spelled)
            buf_add(out, data + at, length);
        else
            buf_printf(out, "\\x%02x", (uint8_t)data[at]);
        at += MAX(length, 1);
    }
    return at;
}

void journal_add_record(struct buf *out, uint32_t node, const struct log_record *record)
{
    AUTO(buf_free) struct buf piece = {0};
    for (size_t at = 0; at < record->size;) {
        piece.len = 0;
        at += add_spelled(&piece, record->data + at, record->size - at);
        bool ends = at < record->size && record->data[at] == '\n';
        at += ends;
        if (piece.len &&
            isblank((unsigned char)piece.data[piece.len - 1])) { /* it may be trimmed */
            char blank = piece.data[--piece.len];
            buf_printf(&piece, "\\x%02x", blank);
        }
        buf_printf(out, "[n%u a%u ", node, record->attempt);
        if (record->source >= 0)
            buf_printf(out, "r%d", record->source);
        else
            buf_add_text(out, source_names[-record->source]);
        buf_printf(out, "]%c%s\n", ends ? ' ' : '+', buf_text(&piece));
    }
}

void journal_add_status(struct buf *out, uint32_t node, const Dt__NodeStatus *status)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(buf_free) struct buf packed = {0};
    message_pack(status, &packed);
    const char *text = pool_printf(&pool, JOURNAL_STATUS_START "%s\n",
                                   text_base64(&pool, buf_text(&packed), packed.len));
    journal_add_record(out, node,
                       &(struct log_record){JOURNAL_SOURCE_STATUS,
                                            status->job ? status->job->attempt : 0, .data = text,
                                            .size = strlen(text)});
}

struct cursor {
    const char *at, *end;
};

static bool skip(struct cursor *cursor, const char *text)
{
    size_t length = strlen(text);
    bool is_there =
        (size_t)(cursor->end - cursor->at) >= length && memcmp(cursor->at, text, length) == 0;
    cursor->at += is_there ? length : 0;
    return is_there;
}

static bool take_number(struct cursor *cursor, const char *before, uint32_t *number)
{
    if (!skip(cursor, before))
        return false;
    const char *start = cursor->at;
    for (*number = 0; cursor->at < cursor->end && isdigit((unsigned char)*cursor->at) &&
                      cursor->at - start < MOST_DIGITS;)
        *number = *number * 10 + (uint32_t)(*cursor->at++ - '0');
    return cursor->at > start;
}

static bool take_source(struct cursor *cursor, int32_t *source)
{
    for (int32_t named = 1; named < (int32_t)COUNT_OF(source_names); named++) {
        *source = -named;
        if (skip(cursor, source_names[named]))
            return true;
    }
    uint32_t rank = 0;
    bool is_rank = take_number(cursor, "r", &rank);
    *source = (int32_t)rank;
    return is_rank;
}

bool journal_parse(const char *line, size_t size, uint32_t *node, struct log_record *record,
                   struct buf *scratch)
{
    struct cursor rest = {line, line + size};
    *record = (struct log_record){0};
    if (!take_number(&rest, "[n", node) || !take_number(&rest, " a", &record->attempt) ||
        !skip(&rest, " ") || !take_source(&rest, &record->source) || !skip(&rest, "]"))
        return false;
    bool ends = !skip(&rest, "+");
    if (ends)
        skip(&rest, " ");
    for (scratch->len = 0; rest.at < rest.end;) {
        uint8_t byte = (uint8_t)*rest.at;
        bool is_spelled = byte == '\\' && rest.end - rest.at >= 4 && rest.at[1] == 'x' &&
                          sodium_hex2bin(&byte, 1, rest.at + 2, 2, NULL, NULL, NULL) == 0;
        buf_add(scratch, is_spelled ? (const void *)&byte : rest.at, 1);
        rest.at += is_spelled ? 4 : 1;
    }
    buf_add_text(scratch, ends ? "\n" : "");
    record->data = buf_text(scratch);
    record->size = scratch->len;
    return true;
}

Dt__NodeStatus *journal_read_status(struct pool *pool, const struct buf *data)
{
    struct cursor rest = {data->data, data->data + data->len};
    uint8_t *packed = pool_alloc(pool, data->len + 1);
    size_t size;
    if (!skip(&rest, JOURNAL_STATUS_START) ||
        sodium_base642bin(packed, data->len, rest.at, (size_t)(rest.end - rest.at), "\n", &size,
                          NULL, sodium_base64_VARIANT_ORIGINAL) != 0)
        return NULL;
    return message_unpack(pool, &dt__node_status__descriptor, packed, size);
}
