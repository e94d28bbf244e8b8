#define _GNU_SOURCE
#include "agent/workspace/bulk.h"

#include <string.h>
#include <sys/statvfs.h>

#include "agent/workspace/tree.h"
#include "common/text.h"

#define SMALL_BYTES MIB
#define MARKER_BYTES 64

enum {
    FEW_FILES = 1000,
    PERCENT_IN_ONE_FOLDER = 99
};

struct tally {
    const char *path;
    uint64_t bytes, small_bytes;
    size_t small_files;
    int64_t last_written;
    bool was_read;
};

/* The walk brings each folder's files one after another. */
struct search {
    struct pool *pool;
    struct strings wanted;
    int64_t from, until;
    struct tally top, inner, largest_inner;
    struct bulk_found *found;
};

/* The length of the path's first so many names, counted from the workspace or from /tmp. */
static size_t prefix_length(const char *path, size_t names)
{
    size_t length = 0;
    for (names += scope_is_outside(path) ? 2 : 0; names && path[length]; names--)
        length += 1 + strcspn(path + length + 1, "/");
    return length;
}

static bool is_wanted(const struct search *search, const char *path)
{
    for (size_t i = 0; i < search->wanted.count; i++)
        if (file_path_is_within(path, search->wanted.items[i]) ||
            file_path_is_within(search->wanted.items[i], path))
            return true;
    return false;
}

static void close_inner(struct search *search)
{
    if (search->inner.bytes > search->largest_inner.bytes)
        search->largest_inner = search->inner;
    search->inner = (struct tally){0};
}

/* What lies beside the one folder that has nearly all of it is the script's own. */
static void close_top(struct search *search)
{
    close_inner(search);
    struct tally tally = search->top;
    if (search->largest_inner.bytes > tally.bytes / 100 * PERCENT_IN_ONE_FOLDER)
        tally = search->largest_inner;
    search->top = search->largest_inner = (struct tally){0};
    if (tally.bytes < BULK_BYTES || is_wanted(search, tally.path))
        return;
    /* A small file's times lie too close together to show a reading. */
    if (!tally.was_read && tally.small_bytes < tally.bytes / 2) {
        search->found->has_unread = true;
        return;
    }
    Dt__Bulk *bulk = NEW_MESSAGE(search->pool, bulk);
    bulk->path = (char *)tally.path;
    bulk->from = search->from;
    bulk->until = search->until;
    bulk->last_written = tally.last_written;
    bulk->bytes = tally.bytes;
    bulk->has_few_small_files = tally.small_files <= FEW_FILES;
    POOL_APPEND(search->pool, search->found->items, search->found->count, bulk);
}

static bool was_read(const struct tree_entry *entry)
{
    const struct stat *info = entry->info;
    struct statvfs disk;
    return (info->st_atim.tv_sec != info->st_ctim.tv_sec
                ? info->st_atim.tv_sec > info->st_ctim.tv_sec
                : info->st_atim.tv_nsec >= info->st_ctim.tv_nsec) ||
           (statvfs(entry->real, &disk) == 0 && disk.f_flag & ST_NOATIME);
}

static void count(struct pool *pool, struct tally *tally, size_t length,
                  const struct tree_entry *entry)
{
    uint64_t size = (uint64_t)entry->info->st_size;
    if (!tally->path)
        tally->path = pool_copy(pool, entry->path, length);
    tally->bytes += size;
    tally->last_written = MAX(tally->last_written, stat_changed_ns(entry->info));
    if (size >= SMALL_BYTES) {
        tally->was_read = tally->was_read || was_read(entry);
    } else {
        tally->small_files++;
        tally->small_bytes += size;
    }
}

static int consider(void *context, const struct tree_entry *entry, struct dt_err *err)
{
    (void)err;
    struct search *search = context;
    int64_t changed = stat_changed_ns(entry->info);
    if (!S_ISREG(entry->info->st_mode) || changed < search->from || changed >= search->until)
        return 0;
    if (search->top.path && !file_path_is_within(search->top.path, entry->path))
        close_top(search);
    if (search->inner.path && !file_path_is_within(search->inner.path, entry->path))
        close_inner(search);
    count(search->pool, &search->top, prefix_length(entry->path, 1), entry);
    if (entry->path[prefix_length(entry->path, 2)])
        count(search->pool, &search->inner, prefix_length(entry->path, 2), entry);
    return 0;
}

int bulk_find(struct pool *pool, const struct scope *scope, struct strings wanted, int64_t from,
              int64_t until, struct bulk_found *found, struct dt_err *err)
{
    *found = (struct bulk_found){0};
    struct search search = {pool, wanted, from, until, .found = found};
    if (tree_walk(scope, &(struct tree_visitor){&search, .take = consider}, err) < 0)
        return -1;
    close_top(&search);
    return 0;
}

bool bulk_covers(const Dt__StoredWorkspace *record, const char *path, const struct stat *info,
                 bool is_for_results)
{
    int64_t changed = stat_changed_ns(info);
    bool is_small = (uint64_t)info->st_size < SMALL_BYTES;
    for (size_t i = 0; i < record->n_bulk; i++) {
        const Dt__Bulk *bulk = record->bulk[i];
        if (changed < bulk->from || changed >= bulk->until)
            continue;
        if (file_path_is_within(bulk->path, path))
            return !(is_for_results && is_small && bulk->has_few_small_files);
        /* A node that got only the marker of a finished download would not download. */
        if (!is_for_results && S_ISREG(info->st_mode) && info->st_size <= MARKER_BYTES &&
            changed >= bulk->last_written)
            return true;
    }
    return false;
}
