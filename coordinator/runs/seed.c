/* Copying the user's own files into a run's folder. */
#include "coordinator/runs/run.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "common/io.h"
#include "common/text.h"
#include "coordinator/code/copy.h"
#include "lib/checkpoint/cache.h"

int run_keep_code(const struct run *run, const struct bundle *bundle, struct dt_err *err)
{
    AUTO(pool_free) struct pool pool = {0};
    return code_copy(bundle, run_path(&pool, run, RUN_CODE), err);
}

int run_open_code(const struct run *run, struct pool *pool, struct bundle *bundle,
                  struct dt_err *err)
{
    return code_open_copy(run_path(pool, run, RUN_CODE), pool, bundle, err);
}

static int choose_contents(void *context, const char *path, const struct stat *info,
                           struct dt_err *err)
{
    (void)context;
    (void)path;
    (void)err;
    return S_ISDIR(info->st_mode) ? WALK_ENTER : WALK_TAKE;
}

Dt__Version *checkpoint_cache_seed(struct pool *pool, const char *cache, const char *folder,
                                   struct dt_err *err)
{
    /* One of a script's numbered checkpoints, or a single file, keeps its name. */
    const char *real = path_real(pool, folder);
    struct stat info;
    if (!real || stat(real, &info) < 0) {
        dt_err_set_errno(err, "--resume-from: cannot open %s", folder);
        return NULL;
    }
    const char *name = path_base(real);
    bool keeps_name = !S_ISDIR(info.st_mode) || text_after(name, "checkpoint-") ||
                      text_after(name, "global_step");
    AUTO(io_close)
    int root = open(keeps_name ? path_parent(pool, real) : real, O_RDONLY | O_CLOEXEC);
    struct file_list files = {0};
    if (file_list_walk(pool, &(struct walk){root, choose_contents, NULL}, keeps_name ? name : "",
                       &files, err) < 0 ||
        checkpoint_cache_check_room(cache, file_list_bytes(&files), 0, err) < 0)
        return NULL;
    if (files.count == 0) {
        dt_err_set(err, DT_EINVAL, NULL, "--resume-from: there is no checkpoint in %s", folder);
        return NULL;
    }
    file_list_sort(&files);
    for (size_t i = 0; i < files.count; i++) {
        bool is_regular = files.files[i]->kind == DT__FILE_KIND__FILE_REGULAR;
        AUTO(io_close)
        int fd = is_regular ? openat(root, files.files[i]->path, O_RDONLY | O_CLOEXEC) : -1;
        if (is_regular && checkpoint_cache_add(pool, cache, fd, files.files[i], NULL, err) < 0)
            return NULL;
    }
    Dt__Manifest manifest = DT__MANIFEST__INIT;
    manifest.version = NEW_MESSAGE(pool, version);
    manifest.version->sequence = 1;
    manifest.files = files.files;
    manifest.n_files = files.count;
    return checkpoint_cache_save_manifest(cache, &manifest, err) < 0 ? NULL : manifest.version;
}
