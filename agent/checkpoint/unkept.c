/* The save that an attempt leaves on a node, in case a full disk keeps it out of every version. */
#include "agent/checkpoint/internal.h"

#include "agent/checkpoint/formats.h"
#include "common/io.h"
#include "proto/save_layout.h"

enum {
    SAVES_TRIED = 4 /* each takes a pass over all files */
};

/* Copying a file reads its format too. */
static void read_formats(struct file_list files)
{
    for (size_t i = 0; i < files.count; i++) {
        Dt__File *file = files.files[i];
        if (file->kind != DT__FILE_KIND__FILE_REGULAR || file->use || file->hash.len)
            continue;
        AUTO(io_close) int fd = tree_open(file->origin);
        Dt__FileFormat format = format_of(fd, file->size);
        file->format = format ? format : file->format;
    }
}

/* A full disk most often shows when it cuts a save short, so one with a cut file is passed over. */
static const char *newest_uncut_save(struct pool *pool, struct file_list files,
                                     struct strings named)
{
    for (int tried = 0; tried < SAVES_TRIED; tried++) {
        const char *save = layout_newest_save(pool, &files, named);
        struct file_list others = {0};
        bool is_cut = false;
        for (size_t i = 0; i < files.count && *save; i++) {
            Dt__File *file = files.files[i];
            if (file_path_is_within(save, file->path))
                is_cut |= !file->use && file->format == DT__FILE_FORMAT__FORMAT_CUT;
            else
                file_list_add(pool, &others, file);
        }
        if (!is_cut)
            return save;
        files = others;
    }
    return "";
}

/* Restoring keeps a file's time, so times can be compared between a node and a version. */
static int64_t written_ms(struct file_list files, const char *save)
{
    int64_t latest_ns = 0;
    for (size_t i = 0; i < files.count && *save; i++) {
        const Dt__File *file = files.files[i];
        if (file->kind == DT__FILE_KIND__FILE_REGULAR && !file->use &&
            file_path_is_within(save, file_own_path(file)))
            latest_ns = MAX(latest_ns, file->modified_ns);
    }
    return latest_ns / 1000000;
}

int unkept_find(struct checkpoints *checkpoints, struct file_list files, struct pool *pool,
                struct unkept_save *unkept, struct dt_err *err)
{
    struct manifests versions;
    if (vault_manifests(pool, checkpoints->vault, &versions, err) < 0)
        return -1;
    const Dt__Manifest *newest =
        manifest_in_layout(pool, versions.count ? versions.items[0] : NULL, &checkpoints->layout);
    read_formats(files);
    const char *save = newest_uncut_save(pool, files, checkpoints->layout.named);
    int64_t kept_ms = newest ? written_ms(manifest_files(newest), newest->resume) : 0;
    *unkept = (struct unkept_save){save, MAX(written_ms(files, save) - kept_ms, 0)};
    return 0;
}
