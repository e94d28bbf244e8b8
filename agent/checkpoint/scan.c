/* Looking at the checkpoint folder. */
#include "agent/checkpoint/internal.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/io.h"
#include "proto/checkpoint_names.h"
#include "proto/file_receive.h"

static int choose(void *context, const char *path, const struct stat *info, struct dt_err *err)
{
    if (name_is_log(path, S_ISDIR(info->st_mode)) || strcmp(path, OWN_NAME) == 0)
        return WALK_SKIP;
    if (++*(size_t *)context > (size_t)2 * MANIFEST_FILE_LIMIT)
        return dt_fail(err, DT_ELIMIT, NULL, "a checkpoint may have %d files", MANIFEST_FILE_LIMIT);
    return S_ISDIR(info->st_mode) ? WALK_ENTER : WALK_TAKE;
}

/* Another node has the folder elsewhere, and a link to the newest save is a common thing. */
static void make_relative(struct pool *pool, const char *folder, Dt__File *link)
{
    const char *real = path_real(pool, folder), *below = path_below(folder, link->target);
    below = below || !real ? below : path_below(real, link->target);
    for (const char *at = link->path; below && (at = strchr(at, '/')); at++)
        below = pool_printf(pool, "../%s", below);
    if (below)
        link->target = (char *)below;
}

int scan_folder(struct pool *pool, const char *folder, const struct side_logs *logs,
                struct scan *scan, struct dt_err *err)
{
    *scan = (struct scan){.fingerprint = 1};
    AUTO(io_close) int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? 0 : dt_fail_errno(err, "cannot open %s", folder);
    struct file_list all = {0};
    size_t seen = 0;
    if (file_list_walk(pool, &(struct walk){fd, choose, &seen}, "", &all, err) < 0)
        return -1;
    file_list_sort(&all);
    for (size_t i = 0; i < all.count; i++) {
        Dt__File *file = all.files[i];
        if (logs && side_logs_contain(logs, file->path))
            continue;
        if (file->kind == DT__FILE_KIND__FILE_LINK && *file->target == '/')
            make_relative(pool, folder, file);
        bool leads_out = file->kind == DT__FILE_KIND__FILE_LINK && !file_link_stays_inside(file);
        file_list_add(pool, name_is_draft(file->path) || leads_out ? &scan->drafts : &scan->files,
                      file);
        uint64_t mixed = scan->fingerprint ^ file->stamp ^ file->size << 7;
        for (const char *at = file->path; *at; at++)
            mixed = (mixed ^ (unsigned char)*at) * 0x100000001b3;
        scan->fingerprint = mixed | 1;
    }
    return 0;
}

static const Dt__File *find_open_in(struct pool *pool, const char *process, const char *folder,
                                    const struct scan *scan)
{
    DIR *descriptors = opendir(pool_printf(pool, "/proc/%s/fd", process));
    const Dt__File *found = NULL;
    for (struct dirent *entry; descriptors && !found && (entry = readdir(descriptors));) {
        char target[2 * FILE_PATH_LIMIT] = "";
        struct stat link; /* whose mode says how the file was opened */
        if (readlinkat(dirfd(descriptors), entry->d_name, target, sizeof target - 1) < 0)
            continue;
        const char *path = path_below(folder, target);
        if (!path || fstatat(dirfd(descriptors), entry->d_name, &link, AT_SYMLINK_NOFOLLOW) < 0 ||
            !(link.st_mode & S_IWUSR))
            continue;
        found = file_list_find(&scan->files, path);
        found = found ? found : file_list_find(&scan->drafts, path);
    }
    if (descriptors)
        closedir(descriptors);
    return found;
}

const Dt__File *scan_find_open(struct pool *pool, const char *folder, const struct scan *scan)
{
    const char *real = path_real(pool, folder);
    const Dt__File *found = NULL;
    DIR *processes = real && scan->files.count + scan->drafts.count ? opendir("/proc") : NULL;
    for (struct dirent *entry; processes && !found && (entry = readdir(processes));)
        if (isdigit((unsigned char)entry->d_name[0]))
            found = find_open_in(pool, entry->d_name, real, scan);
    if (processes)
        closedir(processes);
    return found;
}
