#define _GNU_SOURCE
#include "tests/unit/unit.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

static int entries_until_failure = -1;
static const char *awaited_path;
static bool has_synced_folder;

/* These two take the place of the C library's. */
struct dirent *
readdir(DIR *folder) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
    struct dirent *(*real)(DIR *);
    *(void **)&real = dlsym(RTLD_NEXT, "readdir");
    if (entries_until_failure < 0 || entries_until_failure-- > 0)
        return real(folder);
    errno = EIO;
    return NULL;
}

int fsync(int fd)
{
    struct stat info;
    has_synced_folder |=
        fstat(fd, &info) == 0 && S_ISDIR(info.st_mode) && file_exists(awaited_path);
    return 0;
}

TEST(a_listing_that_breaks_off_is_an_error)
{
    assert_int_equal(folder_make(path_join(&pool, scratch, "a"), 0700, &err), 0);
    assert_int_equal(folder_make(path_join(&pool, scratch, "b"), 0700, &err), 0);
    struct strings names;
    entries_until_failure = 3;
    assert_int_equal(folder_list(&pool, AT_FDCWD, scratch, &names, &err), -1);
    assert_int_equal(names.count, 0);
    assert_int_equal(folder_list(&pool, AT_FDCWD, scratch, &names, &err), 0);
    assert_int_equal(names.count, 2);
}

TEST(a_file_survives_power_loss_only_with_its_folder)
{
    awaited_path = path_join(&pool, scratch, "file");
    assert_int_equal(file_replace(awaited_path, "x", 1, 0600, SURVIVES_POWER_LOSS, &err), 0);
    assert_true(has_synced_folder);
}

TEST(what_cannot_be_looked_at_is_not_absent)
{
    const char *loop = path_join(&pool, scratch, "loop");
    assert_true(file_is_absent(loop));
    assert_int_equal(symlink("loop", loop), 0);
    assert_false(file_is_absent(path_join(&pool, loop, "file")));
}

RUN_TESTS(CASE(a_listing_that_breaks_off_is_an_error),
          CASE(a_file_survives_power_loss_only_with_its_folder),
          CASE(what_cannot_be_looked_at_is_not_absent))
