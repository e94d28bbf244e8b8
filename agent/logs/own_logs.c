#include "agent/logs/own_logs.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/files.h"
#include "common/io.h"

/* Entries of four little-endian 64-bit numbers, in the order of struct own_log. */
#define LIST_NAME "own-logs.v1"

enum {
    ENTRY_BYTES = 32,
    ENTRY_LIMIT = 128
};

struct list {
    struct own_log entries[ENTRY_LIMIT]; /* free where the inode is 0 */
};

static int open_list(const char *state_folder, int flags, struct list *list)
{
    AUTO(pool_free) struct pool pool = {0};
    int fd = open(path_join(&pool, state_folder, LIST_NAME), flags | O_CLOEXEC, 0600);
    uint8_t bytes[ENTRY_LIMIT * ENTRY_BYTES] = {0};
    if (fd >= 0 && read(fd, bytes, sizeof bytes) < 0)
        io_close(&fd);
    for (size_t i = 0; i < ENTRY_LIMIT; i++) {
        const uint8_t *at = bytes + i * ENTRY_BYTES;
        list->entries[i] = (struct own_log){le_get(at, 8), le_get(at + 8, 8), le_get(at + 16, 8),
                                            (int64_t)le_get(at + 24, 8)};
    }
    return fd;
}

static size_t index_of(const struct list *list, uint64_t inode)
{
    size_t index = 0;
    while (index < ENTRY_LIMIT && list->entries[index].inode != inode)
        index++;
    return index;
}

static size_t index_of_oldest(const struct list *list)
{
    size_t oldest = 0;
    for (size_t i = 1; i < ENTRY_LIMIT; i++)
        if (list->entries[i].modified_ns < list->entries[oldest].modified_ns)
            oldest = i;
    return oldest;
}

struct own_log_slot own_logs_slot(const char *state_folder, uint64_t inode)
{
    struct list list;
    int fd = open_list(state_folder, O_RDWR | O_CREAT, &list);
    size_t index = index_of(&list, inode);
    if (index == ENTRY_LIMIT)
        index = index_of(&list, 0);
    return (struct own_log_slot){fd, index < ENTRY_LIMIT ? index : index_of_oldest(&list)};
}

bool own_logs_put(struct own_log_slot slot, struct own_log entry)
{
    uint8_t bytes[ENTRY_BYTES];
    le_put(bytes, entry.inode, 8);
    le_put(bytes + 8, entry.size, 8);
    le_put(bytes + 16, entry.arriving, 8);
    le_put(bytes + 24, (uint64_t)entry.modified_ns, 8);
    return pwrite(slot.fd, bytes, sizeof bytes, (off_t)(slot.index * ENTRY_BYTES)) == ENTRY_BYTES;
}

void own_logs_forget(const char *state_folder, uint64_t inode)
{
    struct list list;
    AUTO(io_close) int fd = open_list(state_folder, O_RDWR, &list);
    size_t index = index_of(&list, inode);
    if (index < ENTRY_LIMIT)
        own_logs_put((struct own_log_slot){fd, index}, (struct own_log){0});
}

static bool find(const char *state_folder, const struct stat *info, struct own_log *entry)
{
    struct list list;
    AUTO(io_close) int fd = open_list(state_folder, O_RDONLY, &list);
    size_t index = index_of(&list, info->st_ino);
    if (fd < 0 || !S_ISREG(info->st_mode) || !info->st_ino || index == ENTRY_LIMIT)
        return false;
    *entry = list.entries[index];
    return true;
}

/* An inode's number is used again once its file is deleted, so it is not enough. */
static bool is_as_left(const struct own_log *entry, const struct stat *info)
{
    uint64_t size = (uint64_t)info->st_size;
    if (entry->modified_ns)
        return size == entry->size && stat_modified_ns(info) == entry->modified_ns;
    return size == entry->size || size == entry->size + entry->arriving;
}

bool own_logs_vouch_for(const char *state_folder, const struct stat *info)
{
    struct own_log entry;
    return find(state_folder, info, &entry) && is_as_left(&entry, info);
}

bool own_logs_contain(const char *state_folder, const struct stat *info)
{
    struct own_log entry;
    return find(state_folder, info, &entry) && (!entry.modified_ns || is_as_left(&entry, info));
}
