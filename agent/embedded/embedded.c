#define _GNU_SOURCE
#include "agent/embedded/embedded.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "common/files.h"
#include "common/text.h"

#define LINE_LIMIT (8 * KIB)

extern const char shim_image[], shim_image_end[], nccl_check_image[], nccl_check_image_end[],
    xid_watch_image[], xid_watch_image_end[], python_path_image[], python_path_image_end[],
    python_files[];

static const struct image {
    const char *name, *start, *end;
} images[] = {
    [EMBEDDED_SHIM] = {"libdtrain-mesh.so", shim_image, shim_image_end},
    [EMBEDDED_NCCL_CHECK] = {"dtrain-nccl-check", nccl_check_image, nccl_check_image_end},
    [EMBEDDED_XID_WATCH] = {"dtrain-xid-watch", xid_watch_image, xid_watch_image_end},
    [EMBEDDED_PYTHON_PATH] = {"libdtrain-python.so", python_path_image, python_path_image_end},
    [EMBEDDED_PYTHON] = {"python/sitecustomize.py", NULL, NULL},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char temporary_folder[32];
static bool written[COUNT_OF(images)];

/* LD_PRELOAD is split at spaces and colons, and has '$' expanded. */
static bool is_usable(const char *folder)
{
    struct statvfs disk;
    return !strpbrk(folder, " \t\n:$") && statvfs(folder, &disk) == 0 && !(disk.f_flag & ST_NOEXEC);
}

static const char *find_folder(const char *state_folder)
{
    static const char *const others[] = {"/tmp", "/var/tmp", "/dev/shm"};
    if (is_usable(state_folder))
        return state_folder;
    for (size_t i = 0; i < COUNT_OF(others) && !file_exists(temporary_folder); i++) {
        /* Hidden, so that it is not taken for something that the job wrote. */
        snprintf(temporary_folder, sizeof temporary_folder, "%s/.dtrain-XXXXXX", others[i]);
        if (!is_usable(others[i]) || !mkdtemp(temporary_folder))
            *temporary_folder = '\0';
    }
    return *temporary_folder ? temporary_folder : NULL;
}

static bool write_file(struct pool *pool, const char *path, const char *data, size_t size,
                       struct dt_err *err)
{
    return folder_make(path_parent(pool, path), 0700, err) == 0 &&
           file_replace(path, data, size, 0700, SURVIVES_CRASH, err) == 0;
}

static bool write_python(struct pool *pool, const char *folder, struct dt_err *err)
{
    for (const char *name = python_files; *name;) {
        const char *text = name + strlen(name) + 1;
        if (!write_file(pool, path_join(pool, folder, name), text, strlen(text), err))
            return false;
        name = text + strlen(text) + 1;
    }
    return true;
}

static const char *write_out(struct pool *pool, const char *state_folder, enum embedded which,
                             struct dt_err *err)
{
    const struct image *image = &images[which];
    const char *folder = find_folder(state_folder);
    if (!folder) {
        dt_err_set(err, DT_EFAILED, NULL, "has no folder from which programs may run");
        return NULL;
    }
    const char *path = path_join(pool, folder, image->name);
    size_t size = (uintptr_t)image->end - (uintptr_t)image->start;
    if (!written[which] || !file_exists(path))
        written[which] = which == EMBEDDED_PYTHON ? write_python(pool, folder, err)
                                                  : write_file(pool, path, image->start, size, err);
    return written[which] ? path : NULL;
}

const char *embedded_path(struct pool *pool, const char *state_folder, enum embedded which,
                          struct dt_err *err)
{
    pthread_mutex_lock(&lock);
    const char *path = write_out(pool, state_folder, which, err);
    pthread_mutex_unlock(&lock);
    return path;
}

void embedded_clean_up(void)
{
    pthread_mutex_lock(&lock);
    if (*temporary_folder)
        path_remove(temporary_folder, &(struct dt_err){0});
    pthread_mutex_unlock(&lock);
}

void embedded_read_lines(struct buf *unfinished, const char *data, size_t size,
                         void (*take)(void *context, char *line), void *context)
{
    for (const char *at = data; at < data + size; at++) {
        if (*at != '\n') {
            buf_add(unfinished, at, unfinished->len < LINE_LIMIT);
            continue;
        }
        if (unfinished->len < LINE_LIMIT)
            take(context, buf_text(unfinished));
        unfinished->len = 0;
    }
}

const char *embedded_value(const char *line, const char *key)
{
    const char *rest = text_after(line, "dtrain ");
    rest = rest ? text_after(rest, key) : NULL;
    return rest ? text_after(rest, " ") : NULL;
}
