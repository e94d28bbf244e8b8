#define _GNU_SOURCE
#include "agent/checkpoint/formats.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"

#define END_BYTES 256
#define LONGEST_LINE (64 * KIB)
#define LONGEST_ZIP_END (64 * KIB + 22)
#define LONGEST_TENSOR_HEADER (16 * MIB)
#define SAFETENSORS_LENGTH_BYTES 8

const char *const database_suffixes[2] = {"-wal", "-journal"};

/* Empty if it cannot be read. */
static struct buf read_range(int fd, uint64_t offset, size_t size)
{
    struct buf bytes = {0};
    if (pread(fd, buf_reserve(&bytes, size + 1), size, (off_t)offset) == (ssize_t)size)
        bytes.len = size;
    return bytes;
}

static struct buf read_tail(int fd, uint64_t size, size_t most)
{
    return read_range(fd, size - MIN(size, most), MIN(size, most));
}

static bool begins(const struct buf *bytes, const char *magic)
{
    return bytes->len >= strlen(magic) && memcmp(bytes->data, magic, strlen(magic)) == 0;
}

static bool contains(const struct buf *bytes, const char *text)
{
    return memmem(bytes->data, bytes->len, text, strlen(text));
}

/* torch.save and numpy.savez write these. Their directory comes last. */
static Dt__FileFormat format_of_zip(int fd, uint64_t size, const struct buf *head)
{
    AUTO(buf_free) struct buf tail = read_tail(fd, size, LONGEST_ZIP_END);
    if (!contains(&tail, "PK\5\6"))
        return DT__FILE_FORMAT__FORMAT_CUT;
    return contains(head, "/data.pkl") || contains(&tail, "/data.pkl")
               ? DT__FILE_FORMAT__FORMAT_TENSORS
               : DT__FILE_FORMAT__FORMAT_WHOLE;
}

/* Its header says where each tensor ends. */
static Dt__FileFormat format_of_safetensors(int fd, uint64_t size, uint64_t header_bytes)
{
    uint64_t data_start = SAFETENSORS_LENGTH_BYTES + header_bytes, data_bytes = 0;
    if (size < data_start)
        return DT__FILE_FORMAT__FORMAT_CUT;
    AUTO(buf_free) struct buf header = read_range(fd, SAFETENSORS_LENGTH_BYTES, header_bytes);
    const char *at = buf_text(&header);
    while ((at = strstr(at, "\"data_offsets\"")) && (at = strchr(at, ','))) {
        uint64_t end = strtoull(at + 1, NULL, 10);
        data_bytes = MAX(data_bytes, end);
    }
    if (!data_bytes)
        return DT__FILE_FORMAT__FORMAT_UNKNOWN;
    return size - data_start < data_bytes ? DT__FILE_FORMAT__FORMAT_CUT
                                          : DT__FILE_FORMAT__FORMAT_TENSORS;
}

Dt__FileFormat format_of(int fd, uint64_t size)
{
    AUTO(buf_free) struct buf head = read_range(fd, 0, MIN(size, END_BYTES));
    AUTO(buf_free) struct buf tail = read_tail(fd, size, END_BYTES);
    if (!head.len || !tail.len)
        return DT__FILE_FORMAT__FORMAT_UNKNOWN;
    if (begins(&head, "PK\3\4"))
        return format_of_zip(fd, size, &head);
    if (head.len > SAFETENSORS_LENGTH_BYTES && head.data[SAFETENSORS_LENGTH_BYTES] == '{' &&
        le_get(head.data, SAFETENSORS_LENGTH_BYTES) <= LONGEST_TENSOR_HEADER)
        return format_of_safetensors(fd, size, le_get(head.data, SAFETENSORS_LENGTH_BYTES));
    if (begins(&head, "\x80\x04\x95") || begins(&head, "\x80\x05\x95")) /* a pickle */
        return tail.data[tail.len - 1] == '.' ? DT__FILE_FORMAT__FORMAT_WHOLE
                                              : DT__FILE_FORMAT__FORMAT_CUT;
    if (begins(&head, "\x89PNG") || begins(&head, "\xff\xd8\xff") || begins(&head, "GIF8") ||
        begins(&head, "RIFF") || begins(&head, "%PDF"))
        return DT__FILE_FORMAT__FORMAT_PICTURE;
    while (tail.len > 1 && isspace((unsigned char)tail.data[tail.len - 1]))
        tail.len--;
    char last = tail.data[tail.len - 1];
    bool is_json = (head.data[0] == '{' && last == '}') || (head.data[0] == '[' && last == ']');
    return is_json ? DT__FILE_FORMAT__FORMAT_WHOLE : DT__FILE_FORMAT__FORMAT_UNKNOWN;
}

static bool is_text(const struct buf *bytes)
{
    for (size_t i = 0; i < bytes->len; i++)
        if ((unsigned char)bytes->data[i] < '\b')
            return false;
    return bytes->len;
}

struct file_ends format_read_ends(int fd, uint64_t size)
{
    AUTO(buf_free) struct buf head = read_range(fd, 0, MIN(size, END_BYTES));
    AUTO(buf_free) struct buf tail = read_tail(fd, size, END_BYTES);
    struct file_ends ends = {0};
    if (!head.len || !tail.len)
        return ends;
    for (size_t i = 0; i < head.len; i++)
        ends.hash = (ends.hash ^ (uint8_t)head.data[i] ^ (uint64_t)(uint8_t)tail.data[i] << 8) *
                    0x100000001b3;
    ends.hash |= 1;
    ends.is_database = begins(&head, "SQLite format 3");
    ends.is_text = is_text(&head) && is_text(&tail);
    ends.ends_a_line = ends.is_text && tail.data[tail.len - 1] == '\n';
    return ends;
}

uint64_t format_whole_lines(int fd, uint64_t size)
{
    AUTO(buf_free) struct buf tail = read_tail(fd, size, LONGEST_LINE);
    const char *newline = is_text(&tail) ? memrchr(tail.data, '\n', tail.len) : NULL;
    return newline ? size - (uint64_t)(tail.data + tail.len - newline - 1) : size;
}

size_t format_database_length(const char *path)
{
    const char *const suffixes[] = {database_suffixes[0], database_suffixes[1], "-shm"};
    for (size_t i = 0; i < COUNT_OF(suffixes); i++)
        if (text_ends_with(path, suffixes[i]))
            return strlen(path) - strlen(suffixes[i]);
    return 0;
}
