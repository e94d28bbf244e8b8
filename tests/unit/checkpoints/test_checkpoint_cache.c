/* The store of versions, with each of its calls to the system failing in turn. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/io.h"
#include "lib/checkpoint/cache.h"
#include "tests/unit/unit.h"

enum {
    VERSIONS = 3,
    LOG_BYTES_EACH = 300000
};

static struct fault {
    int calls_left, code;
    bool lasts, has_struck;
} fault;

static bool strikes(void)
{
    if (!fault.code || (fault.has_struck && !fault.lasts) || fault.calls_left-- > 0)
        return false;
    fault.has_struck = true;
    errno = fault.code;
    return true;
}

/* The Makefile has the linker send these calls here. */
// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses)
#define FALLIBLE(type, failure, name, parameters, arguments)                                       \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return strikes() ? failure : __real_##name arguments;                                      \
    }
FALLIBLE(int, -1, open, (const char *path, int flags, mode_t mode), (path, flags, mode))
FALLIBLE(int, -1, openat, (int at, const char *path, int flags, mode_t mode),
         (at, path, flags, mode))
FALLIBLE(int, -1, mkstemp, (char *path), (path))
FALLIBLE(int, -1, mkdir, (const char *path, mode_t mode), (path, mode))
FALLIBLE(int, -1, stat, (const char *path, struct stat *info), (path, info))
FALLIBLE(int, -1, lstat, (const char *path, struct stat *info), (path, info))
FALLIBLE(int, -1, statvfs, (const char *path, struct statvfs *info), (path, info))
FALLIBLE(int, -1, rename, (const char *from, const char *to), (from, to))
FALLIBLE(int, -1, unlink, (const char *path), (path))
FALLIBLE(ssize_t, -1, read, (int fd, void *to, size_t size), (fd, to, size))
FALLIBLE(ssize_t, -1, pread, (int fd, void *to, size_t size, off_t at), (fd, to, size, at))
FALLIBLE(ssize_t, -1, write, (int fd, const void *from, size_t size), (fd, from, size))
FALLIBLE(DIR *, NULL, fdopendir, (int fd), (fd))
FALLIBLE(struct dirent *, NULL, readdir, (DIR * folder), (folder))

/* Waiting for the disk would only slow the test. */
int __wrap_fsync(int fd);
int __wrap_fsync(int fd)
{
    return fd < 0 || strikes() ? -1 : 0;
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

static const char *const names[] = {"frozen", "log", "model"};

/* One file never changes, one grows, and one is new each time. */
static char *contents_of(const char *name, uint32_t number)
{
    if (strcmp(name, "log") != 0)
        return pool_printf(&pool, "%s of %u", name, strcmp(name, "model") ? 0 : number);
    char *log = pool_alloc(&pool, (size_t)number * LOG_BYTES_EACH + 1);
    for (size_t i = 0; i < (size_t)number * LOG_BYTES_EACH; i++)
        log[i] = (char)('a' + i / LOG_BYTES_EACH);
    return log;
}

static char *source_path(const char *name, uint32_t number)
{
    return pool_printf(&pool, "%s/%s-%u", scratch, name, number);
}

static void write_sources(void)
{
    for (uint32_t number = 1; number <= VERSIONS; number++) {
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            FILE *file = fopen(source_path(names[i], number), "w");
            assert_true(file && fputs(contents_of(names[i], number), file) >= 0 && !fclose(file));
        }
    }
}

static Dt__Manifest *commit(const char *cache, uint32_t number, const Dt__Manifest *before)
{
    Dt__Manifest *manifest = NEW_MESSAGE(&pool, manifest);
    manifest->version = NEW_MESSAGE(&pool, version);
    manifest->version->attempt = 1;
    manifest->version->sequence = number;
    manifest->version->save = NO_SAVE_YET + number;
    if (checkpoint_cache_check_room(cache, 1, 1, &err) < 0)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        Dt__File *file = NEW_MESSAGE(&pool, file);
        file->path = (char *)names[i];
        file->kind = DT__FILE_KIND__FILE_REGULAR;
        file->size = strlen(contents_of(names[i], number));
        AUTO(io_close) int fd = open(source_path(names[i], number), O_RDONLY);
        if (fd < 0 || checkpoint_cache_add(&pool, cache, fd, file, before ? before->files[i] : NULL,
                                           &err) < 0)
            return NULL;
        POOL_APPEND(&pool, manifest->files, manifest->n_files, file);
    }
    bool is_stored = checkpoint_cache_flush(cache, manifest, before, &err) == 0 &&
                     checkpoint_cache_save_manifest(cache, manifest, &err) == 0;
    return is_stored ? manifest : NULL;
}

static void assert_exported(const char *folder, uint32_t number)
{
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        AUTO(buf_free) struct buf found = {0};
        assert_int_equal(file_read(path_join(&pool, folder, names[i]), MIB, &found, &err), 0);
        assert_true(strcmp(buf_text(&found), contents_of(names[i], number)) == 0);
    }
}

static void assert_restores(const char *cache, const Dt__Manifest *manifest)
{
    assert_non_null(manifest);
    const char *folder = pool_printf(&pool, "%s/restored-%u", cache, manifest->version->sequence);
    assert_int_equal(checkpoint_cache_export(cache, manifest_files(manifest), folder, &err), 0);
    assert_exported(folder, manifest->version->sequence);
}

/* Does all that is done with a store, and goes on after a failure as an agent does. Returns whether
 * the fault came to strike. */
static bool survives(struct fault planned)
{
    const char *cache = path_join(&pool, scratch, "cache"), *out = path_join(&pool, cache, "out");
    const Dt__Manifest *first = commit(cache, 1, NULL), *second = commit(cache, 2, first);
    assert_non_null(second);

    fault = planned;
    const Dt__Manifest *third = commit(cache, 3, second);
    checkpoint_cache_prune(cache, &(struct checkpoint_cache_keep){.saves = 2}, &err);
    checkpoint_cache_verify(cache, second, &err);
    struct whole_saves seen, left;
    bool was_listed = checkpoint_cache_find_whole(&pool, cache, &seen, &err) == 0;
    bool was_exported = checkpoint_cache_export(cache, manifest_files(second), out, &err) == 0;
    bool has_struck = fault.has_struck;
    fault = (struct fault){0};

    assert_int_equal(checkpoint_cache_find_whole(&pool, cache, &left, &err), 0);
    assert_restores(cache, left.newest);
    assert_restores(cache, left.earlier);
    uint32_t newest = left.newest->version->sequence;
    assert_true(newest == 3 || (newest == 2 && !third));
    assert_int_equal(left.earlier->version->sequence, newest - 1);
    if (was_listed) /* what could not be read must not have passed for absent */
        assert_true(seen.newest && seen.newest->version->sequence == newest && seen.earlier);
    if (was_exported)
        assert_exported(out, 2);
    assert_int_equal(path_remove(cache, &err), 0);
    return has_struck;
}

static void fail_each_call(int code, bool lasts)
{
    write_sources();
    int calls = 0;
    while (survives((struct fault){calls, code, lasts, false}))
        calls++;
    assert_true(calls > 100);
}

TEST(no_version_is_lost_when_one_call_fails)
{
    fail_each_call(EIO, false);
}

TEST(no_version_is_lost_when_descriptors_run_out_for_one_call)
{
    fail_each_call(EMFILE, false);
}

TEST(no_version_is_lost_when_the_disk_fails_for_good)
{
    fail_each_call(EIO, true);
}

TEST(a_damaged_manifest_stops_all_pruning)
{
    write_sources();
    const char *cache = path_join(&pool, scratch, "cache");
    const Dt__Manifest *first = commit(cache, 1, NULL);
    assert_non_null(commit(cache, 2, first));
    assert_int_equal(
        truncate(path_join(&pool, cache, "versions/00000000000000000000-0000000001-0000000002"), 9),
        0);
    assert_int_equal(
        checkpoint_cache_prune(cache, &(struct checkpoint_cache_keep){.saves = 1}, &err), -1);
    assert_contains(err.msg, "0000000002");
    assert_restores(cache, first);
}

TEST(no_link_that_leads_out_is_exported)
{
    struct file_list links = {0};
    for (char **target = (char *[]){"/etc", "../up", "inside", NULL}; *target; target++) {
        Dt__File *link = NEW_MESSAGE(&pool, file);
        link->path = pool_printf(&pool, "link-%zu", links.count);
        link->kind = DT__FILE_KIND__FILE_LINK;
        link->target = *target;
        file_list_add(&pool, &links, link);
    }
    struct strings made;
    assert_int_equal(checkpoint_cache_export(scratch, links, scratch, &err), 0);
    assert_int_equal(folder_list(&pool, AT_FDCWD, scratch, &made, &err), 0);
    assert_string_equal(strings_join(&pool, &made, " "), "link-2");
}

TEST(a_version_may_have_a_million_files_and_no_more)
{
    Dt__Manifest *manifest = NEW_MESSAGE(&pool, manifest);
    manifest->version = NEW_MESSAGE(&pool, version);
    manifest->version->sequence = 1;
    for (int i = 0; i <= FILE_COUNT_LIMIT; i++) {
        Dt__File *file = NEW_MESSAGE(&pool, file);
        file->path = pool_printf(&pool, "%07d", i);
        file->kind = DT__FILE_KIND__FILE_FOLDER;
        POOL_APPEND(&pool, manifest->files, manifest->n_files, file);
    }
    assert_int_equal(manifest_check(manifest, &err), -1);
    assert_contains(err.msg, "may have 1000000 files");
    manifest->n_files--;
    assert_int_equal(manifest_check(manifest, &err), 0);
}

RUN_TESTS(CASE(no_link_that_leads_out_is_exported),
          CASE(a_version_may_have_a_million_files_and_no_more),
          CASE(no_version_is_lost_when_one_call_fails),
          CASE(no_version_is_lost_when_descriptors_run_out_for_one_call),
          CASE(no_version_is_lost_when_the_disk_fails_for_good),
          CASE(a_damaged_manifest_stops_all_pruning))
