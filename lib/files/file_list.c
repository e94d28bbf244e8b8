#include "lib/files/file_list.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"

#define PAGE_BYTES (64 * KIB)
#define LIST_MEMORY_LIMIT GIB

void file_list_add(struct pool *pool, struct file_list *list, Dt__File *file)
{
    POOL_APPEND(pool, list->files, list->count, file);
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp((*(Dt__File *const *)left)->path, (*(Dt__File *const *)right)->path);
}

void file_list_sort(struct file_list *list)
{
    if (list->count == 0)
        return;
    qsort(list->files, list->count, sizeof(Dt__File *), compare_paths);
    size_t kept = 1;
    for (size_t i = 1; i < list->count; i++)
        if (compare_paths(&list->files[kept - 1], &list->files[i]) != 0)
            list->files[kept++] = list->files[i];
    list->count = kept;
}

Dt__File *file_list_find(const struct file_list *sorted, const char *path)
{
    Dt__File wanted = {.path = (char *)path}, *key = &wanted;
    if (sorted->count == 0)
        return NULL;
    Dt__File **found = bsearch(&key, sorted->files, sorted->count, sizeof(void *), compare_paths);
    return found ? *found : NULL;
}

uint64_t file_list_bytes(const struct file_list *list)
{
    uint64_t total = 0;
    for (size_t i = 0; i < list->count; i++)
        total += list->files[i]->size;
    return total;
}

bool file_path_is_within(const char *folder, const char *path)
{
    return !*folder || text_equal(folder, ".") || text_equal(folder, path) ||
           path_below(folder, path);
}

bool file_path_is_safe(const char *path)
{
    if (strlen(path) > FILE_PATH_LIMIT)
        return false;
    for (size_t depth = 0; depth < FILE_DEPTH_LIMIT; depth++) {
        size_t length = strcspn(path, "/");
        if (length <= 2 && strspn(path, ".") == length)
            return false;
        if (!path[length])
            return true;
        path += length + 1;
    }
    return false;
}

void file_describe(Dt__File *file, const struct stat *info)
{
    file->kind = S_ISDIR(info->st_mode)   ? DT__FILE_KIND__FILE_FOLDER
                 : S_ISLNK(info->st_mode) ? DT__FILE_KIND__FILE_LINK
                                          : DT__FILE_KIND__FILE_REGULAR;
    file->mode = info->st_mode & 0777;
    file->size = S_ISREG(info->st_mode) ? (uint64_t)info->st_size : 0;
    file->modified_ns = stat_modified_ns(info);
    file->stamp = (uint64_t)stat_changed_ns(info) ^ (uint64_t)info->st_ino * 0x9e3779b97f4a7c15;
}

bool file_matches(const Dt__File *file, const struct stat *info)
{
    Dt__File now;
    file_describe(&now, info);
    return now.kind == file->kind &&
           (now.kind != DT__FILE_KIND__FILE_REGULAR ||
            (now.size == file->size && now.modified_ns == file->modified_ns));
}

static int take(struct pool *pool, const struct walk *walk, const char *path,
                const struct stat *info, struct file_list *list, struct dt_err *err)
{
    if (list->count == FILE_COUNT_LIMIT)
        return dt_fail(err, DT_ELIMIT, NULL, "there are more than %d files", FILE_COUNT_LIMIT);
    Dt__File *file = NEW_MESSAGE(pool, file);
    file->path = pool_string(pool, path);
    file_describe(file, info);
    if (S_ISLNK(info->st_mode)) {
        char target[FILE_PATH_LIMIT];
        ssize_t length = readlinkat(walk->root_fd, path, target, sizeof target);
        if (length < 0)
            return dt_fail_errno(err, "cannot read the link %s", path);
        file->target = pool_copy(pool, target, (size_t)length);
    }
    file_list_add(pool, list, file);
    return 0;
}

static int visit(struct pool *pool, const struct walk *walk, const char *path, int stat_flags,
                 struct file_list *list, struct dt_err *err)
{
    struct stat info;
    if (fstatat(walk->root_fd, *path ? path : ".", &info, stat_flags) < 0)
        return errno == ENOENT ? 0 : dt_fail_errno(err, "cannot look at %s", path);
    if (!S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode) && !S_ISLNK(info.st_mode))
        return 0;
    int choice = *path ? WALK_TAKE : WALK_ENTER;
    if (*path && walk->choose && (choice = walk->choose(walk->context, path, &info, err)) < 0)
        return -1;
    if (choice == WALK_SKIP)
        return 0;
    if (*path && !file_path_is_safe(path))
        return dt_fail(err, DT_ELIMIT, NULL, "%.200s is over the limit of %d levels or %d bytes",
                       path, FILE_DEPTH_LIMIT, FILE_PATH_LIMIT);
    if (choice == WALK_TAKE && take(pool, walk, path, &info, list, err) < 0)
        return -1;

    AUTO(pool_free) struct pool scratch = {0};
    struct strings names = {0};
    if (S_ISDIR(info.st_mode) &&
        folder_list(&scratch, walk->root_fd, *path ? path : ".", &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++)
        if (visit(pool, walk, path_join(&scratch, path, names.items[i]), AT_SYMLINK_NOFOLLOW, list,
                  err) < 0)
            return -1;
    return 0;
}

int file_list_walk(struct pool *pool, const struct walk *walk, const char *start,
                   struct file_list *list, struct dt_err *err)
{
    return visit(pool, walk, start, 0, list, err);
}

int file_list_send(struct rpc_call *call, const struct file_list *list, Dt__ResultsSummary *summary,
                   struct dt_err *err)
{
    size_t sent = 0;
    do {
        Dt__Transfer page = DT__TRANSFER__INIT;
        page.files = list->count ? list->files + sent : NULL;
        for (size_t bytes = 0; sent < list->count && bytes < PAGE_BYTES; page.n_files++)
            bytes += dt__file__get_packed_size(list->files[sent++]);
        page.last = sent == list->count;
        page.summary = page.last ? summary : NULL;
        if (rpc_send(call, &page, err) < 0)
            return -1;
    } while (sent < list->count);
    return 0;
}

Dt__Transfer *file_list_receive_page(struct rpc_call *call, struct pool *pool, size_t count_so_far,
                                     struct dt_err *err)
{
    Dt__Transfer *page = rpc_expect(call, pool, err);
    if (page &&
        (count_so_far + page->n_files > FILE_COUNT_LIMIT || pool->total > LIST_MEMORY_LIMIT)) {
        dt_err_set(err, DT_ELIMIT, NULL, "the list of files is over the limit of %d",
                   FILE_COUNT_LIMIT);
        return NULL;
    }
    for (size_t i = 0; page && i < page->n_files; i++) {
        if (!file_path_is_safe(page->files[i]->path)) {
            dt_err_set(err, DT_EPROTO, NULL, "refusing the unsafe file name '%.200s'",
                       page->files[i]->path);
            return NULL;
        }
    }
    return page;
}

int file_list_receive(struct rpc_call *call, struct pool *pool, struct file_list *list,
                      Dt__ResultsSummary **summary, struct dt_err *err)
{
    for (;;) {
        Dt__Transfer *page = file_list_receive_page(call, pool, list->count, err);
        if (!page)
            return -1;
        for (size_t i = 0; i < page->n_files; i++)
            file_list_add(pool, list, page->files[i]);
        if (page->last && summary)
            *summary = page->summary ? page->summary : NEW_MESSAGE(pool, results_summary);
        if (page->last)
            return 0;
    }
}
