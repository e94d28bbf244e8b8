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
#define SHORT_PICKLE (16 * KIB)
#define SAFETENSORS_LENGTH_BYTES 8
#define ZIP_ENTRY "PK\3\4"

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

/* A pickle notes each string for later use, with one of these opcodes just after it. */
static bool has_key_ending(const struct buf *pickle, const char *ending)
{
    AUTO(pool_free) struct pool pool = {0};
    for (const char *memo = "qr\x94"; *memo; memo++)
        if (contains(pickle, pool_printf(&pool, "%s%c", ending, *memo)))
            return true;
    return false;
}

/* Its length comes before it, in four bytes or in one. */
static bool has_key(const struct buf *pickle, const char *key)
{
    size_t length = strlen(key);
    const char *end = pickle->data + pickle->len;
    for (const char *at = pickle->data + 1; (at = memmem(at, (size_t)(end - at), key, length));
         at++)
        if (at[-1] == '\0' || at[-1] == (char)length)
            return true;
    return false;
}

/* The keys are PyTorch's own, whatever a script calls the dictionaries that they are in. */
static Dt__FileFormat format_of_pickled_tensors(const struct buf *pickle)
{
    bool has_optimizer = has_key(pickle, "param_groups");
    bool optimizer_names_weights = has_key(pickle, "param_names");
    bool has_state_dict = has_key(pickle, "_metadata");
    bool has_weights =
        has_state_dict || (has_key_ending(pickle, "weight") && !optimizer_names_weights);
    if (has_weights)
        return has_optimizer ? DT__FILE_FORMAT__FORMAT_WEIGHTS_AND_OPTIMIZER
                             : DT__FILE_FORMAT__FORMAT_WEIGHTS;
    return has_optimizer ? DT__FILE_FORMAT__FORMAT_OPTIMIZER : DT__FILE_FORMAT__FORMAT_BARE_TENSORS;
}

/* torch.save stores its pickle first and uncompressed, and gives its length only afterwards. */
static Dt__FileFormat format_of_torch_archive(int fd, uint64_t size)
{
    for (size_t most = SHORT_PICKLE; most <= LONGEST_TENSOR_HEADER; most *= 4) {
        AUTO(buf_free) struct buf pickle = read_range(fd, 0, MIN(size, most));
        const char *next_entry =
            pickle.len ? memmem(pickle.data + 1, pickle.len - 1, ZIP_ENTRY, strlen(ZIP_ENTRY))
                       : NULL;
        if (next_entry) {
            pickle.len = (size_t)(next_entry - pickle.data);
            return format_of_pickled_tensors(&pickle);
        }
        if (most >= size)
            break;
    }
    return DT__FILE_FORMAT__FORMAT_TENSORS;
}

/* torch.save and numpy.savez write these. Their directory comes last. */
static Dt__FileFormat format_of_zip(int fd, uint64_t size, const struct buf *head)
{
    AUTO(buf_free) struct buf tail = read_tail(fd, size, LONGEST_ZIP_END);
    if (!contains(&tail, "PK\5\6"))
        return DT__FILE_FORMAT__FORMAT_CUT;
    if (contains(head, "/data.pkl"))
        return format_of_torch_archive(fd, size);
    return contains(&tail, "/data.pkl") ? DT__FILE_FORMAT__FORMAT_TENSORS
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
    if (size - data_start < data_bytes)
        return DT__FILE_FORMAT__FORMAT_CUT;
    return contains(&header, "weight\"") ? DT__FILE_FORMAT__FORMAT_WEIGHTS
                                         : DT__FILE_FORMAT__FORMAT_BARE_TENSORS;
}

Dt__FileFormat format_of(int fd, uint64_t size)
{
    AUTO(buf_free) struct buf head = read_range(fd, 0, MIN(size, END_BYTES));
    AUTO(buf_free) struct buf tail = read_tail(fd, size, END_BYTES);
    if (!head.len || !tail.len)
        return DT__FILE_FORMAT__FORMAT_UNKNOWN;
    if (begins(&head, ZIP_ENTRY))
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
