/* The save that an attempt leaves on a node, in case a full disk keeps it out of every version. */
#include "agent/checkpoint/internal.h"

#include "agent/checkpoint/formats.h"
#include "common/io.h"
#include "lib/checkpoint/save_choice.h"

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
        if (format)
            file->format = format;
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

static bool is_of_save(const Dt__File *file, const char *save)
{
    return *save && file->kind == DT__FILE_KIND__FILE_REGULAR && !file->use &&
           file_path_is_within(save, file_own_path(file));
}

/* Restoring keeps a file's time, so that tells a version's file from a later one. */
static bool is_in_version(struct file_list files, const char *save, const Dt__Manifest *version,
                          uint32_t position, struct pool *pool)
{
    struct file_list kept = places_share(pool, version, position);
    for (size_t i = 0; i < files.count; i++) {
        const Dt__File *file = files.files[i], *copy = file_list_find(&kept, file->path);
        if (is_of_save(file, save) && (!copy || copy->modified_ns != file->modified_ns))
            return false;
    }
    return true;
}

static int64_t written_ms(struct file_list files, const char *save)
{
    int64_t latest_ns = 0;
    for (size_t i = 0; i < files.count; i++)
        if (is_of_save(files.files[i], save))
            latest_ns = MAX(latest_ns, files.files[i]->modified_ns);
    return latest_ns / 1000000;
}

/* The training between a version's save and the unkept one. Clocks jump, so the files' times are
 * used only by an agent that did not see the attempt. */
static int64_t work_between(struct checkpoints *checkpoints, const Dt__Manifest *version,
                            struct file_list files, const char *save)
{
    HOLD(&checkpoints->lock);
    if (!checkpoints->attempt)
        return written_ms(files, save) -
               written_ms(manifest_files(version), version ? version->resume : "");
    int64_t restored_ms = checkpoints->base ? checkpoints->base->version->trained_ms : 0;
    int64_t trained_ms = restored_ms + MAX(checkpoints->saved_at - checkpoints->began_at, 0);
    return trained_ms -
           (version && version_has_save(version->version) ? version->version->trained_ms : 0);
}

int unkept_find(struct checkpoints *checkpoints, struct file_list files, struct pool *pool,
                struct unkept_save *unkept, struct dt_err *err)
{
    struct manifests versions;
    if (checkpoint_cache_manifests(pool, checkpoints->cache, &versions, err) < 0)
        return -1;
    const Dt__Manifest *newest =
        manifest_in_layout(pool, versions.count ? versions.items[0] : NULL, &checkpoints->layout);
    read_formats(files);
    *unkept = (struct unkept_save){newest_uncut_save(pool, files, checkpoints->layout.named), 0,
                                   newest ? newest->version->save : 0};
    if (!is_in_version(files, unkept->path, newest, checkpoints->record.position, pool))
        unkept->work_ms = MAX(work_between(checkpoints, newest, files, unkept->path), 1);
    return 0;
}
