#include "coordinator/code/copy.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/io.h"
#include "lib/checkpoint/cache.h"

static int copy_file(int from_folder, const Dt__File *file, const char *path, struct dt_err *err)
{
    AUTO(io_close) int from = openat(from_folder, file->path, O_RDONLY | O_CLOEXEC);
    AUTO(io_close) int to = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    crypto_generichash_state unused;
    uint64_t bytes;
    if (from < 0 || to < 0 || checkpoint_cache_pour(from, to, &unused, &bytes) < 0 ||
        fchmod(to, file->mode | 0400) < 0)
        return dt_fail_errno(err, "cannot keep a copy of %s", file->path);
    return 0;
}

int code_copy(const struct bundle *bundle, const char *folder, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    if (path_remove(folder, err) < 0 || folder_make(folder, 0700, err) < 0)
        return -1;
    for (size_t i = 0; i < bundle->files.count; i++) {
        const Dt__File *file = bundle->files.files[i];
        const char *path = path_join(&pool, folder, file->path);
        bool is_folder = file->kind == DT__FILE_KIND__FILE_FOLDER;
        if (folder_make(is_folder ? path : path_parent(&pool, path), 0777, err) < 0 ||
            (file->kind == DT__FILE_KIND__FILE_REGULAR &&
             copy_file(bundle->folder_fd, file, path, err) < 0))
            return -1;
        if (file->kind == DT__FILE_KIND__FILE_LINK && symlink(file->target, path) < 0)
            return dt_fail_errno(err, "cannot keep a copy of %s", file->path);
    }
    return 0;
}

int code_open_copy(const char *folder, struct pool *pool, struct bundle *bundle, struct dt_err *err)
{
    *bundle = (struct bundle){.folder = folder, .script = "", .is_a_copy = true};
    if ((bundle->folder_fd = open(bundle->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return dt_fail_errno(err, "cannot open the job's code in %s", bundle->folder);
    if (file_list_walk(pool, &(struct walk){.root_fd = bundle->folder_fd}, "", &bundle->files,
                       err) < 0)
        return -1;
    file_list_sort(&bundle->files);
    return 0;
}

int code_link_files(const char *from, const char *to, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings names;
    struct stat info;
    if (folder_make(path_parent(&pool, to), 0777, err) < 0)
        return -1;
    if (lstat(from, &info) < 0 || !S_ISDIR(info.st_mode))
        return symlink(from, to) < 0 && errno != EEXIST ? dt_fail_errno(err, "cannot link %s", from)
                                                        : 0;
    if (folder_list(&pool, AT_FDCWD, from, &names, err) < 0)
        return -1;
    for (size_t i = 0; i < names.count; i++)
        if (code_link_files(path_join(&pool, from, names.items[i]),
                            path_join(&pool, to, names.items[i]), err) < 0)
            return -1;
    return 0;
}
