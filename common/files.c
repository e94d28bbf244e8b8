#include "common/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/env.h"
#include "common/io.h"
#include "common/text.h"
#include "common/units.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

int file_read(const char *path, size_t limit, struct buf *out, struct dt_err *err)
{
    AUTO(io_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return dt_fail_errno(err, "cannot open %s", path);
    for (size_t total = 0; total <= limit;) {
        ssize_t got = read(fd, buf_reserve(out, 16 * KIB), 16 * KIB);
        if (got < 0)
            return dt_fail_errno(err, "cannot read %s", path);
        if (got == 0)
            return 0;
        out->len += (size_t)got;
        total += (size_t)got;
    }
    return dt_fail(err, DT_ELIMIT, NULL, "%s is larger than the limit of %s", path,
                   format_size(limit).text);
}

int file_read_text(const char *path, size_t limit, struct buf *out, struct dt_err *err)
{
    AUTO(buf_free) struct buf raw = {0};
    if (file_read(path, limit, &raw, err) < 0)
        return -1;
    return text_decode(buf_text(&raw), raw.len, out, err) < 0 ? dt_wrap(err, "%s", path) : 0;
}

/* A rename is on the disk only once its folder is. Some file systems cannot be asked. */
static int sync_folder_of(const char *path, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    AUTO(io_close) int fd = open(path_parent(&pool, path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && (fsync(fd) == 0 || errno == EINVAL || errno == ENOTSUP))
        return 0;
    return dt_fail_errno(err, "cannot write %s to the disk", path);
}

int file_replace(const char *path, const void *data, size_t size, mode_t mode,
                 enum durability durability, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    char *draft = pool_printf(&pool, "%s.draft-XXXXXX", path);
    AUTO(io_close) int fd = io_close_on_exec(mkstemp(draft));
    if (fd < 0)
        return dt_fail_errno(err, "cannot write %s", path);
    if (fchmod(fd, mode) == 0 && io_write_all(fd, data, size, NEVER) == 0 &&
        (durability == SURVIVES_CRASH || fsync(fd) == 0) && rename(draft, path) == 0)
        return durability == SURVIVES_CRASH ? 0 : sync_folder_of(path, err);
    dt_err_set_errno(err, "cannot write %s", path);
    unlink(draft);
    return -1;
}

bool file_exists(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0;
}

bool file_is_absent(const char *path)
{
    struct stat info;
    return lstat(path, &info) < 0 && (errno == ENOENT || errno == ENOTDIR);
}

int file_keep_unreadable(const char *path, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    const char *kept = pool_printf(&pool, "%s.unreadable-%s", path, text_random_hex(&pool, 4));
    return rename(path, kept) == 0 || errno == ENOENT ? 0
                                                      : dt_fail_errno(err, "cannot move %s", path);
}

int file_lock(const char *path, int64_t deadline, struct dt_err *err)
{
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return dt_fail_errno(err, "cannot open %s", path);
    while (flock(fd, LOCK_EX | LOCK_NB) < 0) {
        if (errno == EWOULDBLOCK && clock_left(deadline) != 0) {
            clock_sleep(5);
            continue;
        }
        if (errno == EWOULDBLOCK)
            errno = ETIMEDOUT;
        io_close(&fd);
        return dt_fail_errno(err, "cannot lock %s", path);
    }
    return fd;
}

int folder_make(const char *path, mode_t mode, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    char *partial = pool_printf(&pool, "%s/", path);
    for (char *slash = partial; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        struct stat info;
        if (mkdir(partial, mode) == 0)
            continue;
        int cause = errno;
        if (stat(partial, &info) < 0 || !S_ISDIR(info.st_mode)) {
            errno = cause == EEXIST ? ENOTDIR : cause;
            return dt_fail_errno(err, "cannot make the folder %s", partial);
        }
    }
    return 0;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

int folder_list(struct pool *pool, int parent_fd, const char *path, struct strings *names,
                struct dt_err *err)
{
    *names = (struct strings){0};
    int fd = openat(parent_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        io_close(&fd);
        return errno == ENOENT ? 0 : dt_fail_errno(err, "cannot list %s", path);
    }
    for (struct dirent *entry; errno = 0, (entry = readdir(folder));)
        if (!text_equal(entry->d_name, ".") && !text_equal(entry->d_name, ".."))
            strings_add(pool, names, pool_string(pool, entry->d_name));
    int cause = errno;
    closedir(folder);
    if (cause && cause != ENOENT) { /* which is of a folder that has just been removed */
        *names = (struct strings){0};
        errno = cause;
        return dt_fail_errno(err, "cannot list %s", path);
    }
    if (names->count)
        qsort(names->items, names->count, sizeof(char *), compare_names);
    return 0;
}

int path_remove(const char *path, struct dt_err *err)
{
    struct stat info;
    if (lstat(path, &info) < 0)
        return errno == ENOENT ? 0 : dt_fail_errno(err, "cannot remove %s", path);
    if (S_ISDIR(info.st_mode)) {
        AUTO(pool_free) struct pool pool = {0};
        struct strings names;
        chmod(path, 0700); /* a read-only folder cannot be emptied */
        if (folder_list(&pool, AT_FDCWD, path, &names, err) < 0)
            return -1;
        for (size_t i = 0; i < names.count; i++)
            if (path_remove(path_join(&pool, path, names.items[i]), err) < 0)
                return -1;
    }
    return remove(path) == 0 || errno == ENOENT ? 0 : dt_fail_errno(err, "cannot remove %s", path);
}

char *path_join(struct pool *pool, const char *folder, const char *name)
{
    const char *separator = !*folder || text_ends_with(folder, "/") ? "" : "/";
    char *joined = pool_alloc(pool, strlen(folder) + strlen(name) + 2);
    stpcpy(stpcpy(stpcpy(joined, folder), separator), name);
    return joined;
}

char *path_parent(struct pool *pool, const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return pool_string(pool, ".");
    return pool_copy(pool, path, slash == path ? 1 : (size_t)(slash - path));
}

const char *path_base(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_real(struct pool *pool, const char *path)
{
    char real[PATH_MAX];
    return realpath(path, real) ? pool_string(pool, real) : NULL;
}

char *path_absolute(struct pool *pool, const char *path)
{
    char here[PATH_MAX];
    if (path[0] == '/' || !getcwd(here, sizeof here))
        return pool_string(pool, path);
    return path_join(pool, here, path);
}

const char *path_below(const char *folder, const char *path)
{
    const char *rest = text_after(path, folder);
    if (rest && text_ends_with(folder, "/"))
        return rest;
    return rest && *rest == '/' ? rest + 1 : NULL;
}

static int64_t to_ns(struct timespec time)
{
    /* Files dated past 2262 exist; they only need to compare equal to themselves. */
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

int64_t stat_modified_ns(const struct stat *info)
{
    return to_ns(info->st_mtim);
}

int64_t stat_changed_ns(const struct stat *info)
{
    return to_ns(info->st_ctim);
}

char *path_tidy(struct pool *pool, const char *path)
{
    struct strings parts = {0};
    char *rest = pool_string(pool, path);
    for (char *part; (part = text_split(&rest, '/'));)
        if (*part && !text_equal(part, "."))
            strings_add(pool, &parts, part);
    return strings_join(pool, &parts, "/");
}

const char *path_with_home(struct pool *pool, const char *path)
{
    bool is_at_home = text_equal(path, "~") || text_after(path, "~/");
    return is_at_home && env_own("HOME") ? pool_printf(pool, "%s%s", env_own("HOME"), path + 1)
                                         : path;
}
