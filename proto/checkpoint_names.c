#define _GNU_SOURCE
#include "proto/checkpoint_names.h"

#include <ctype.h>
#include <string.h>

#include "common/text.h"
#include "proto/file_receive.h"

static bool ends_with_any(const char *name, const char *const *suffixes)
{
    while (*suffixes && !text_ends_with(name, *suffixes))
        suffixes++;
    return *suffixes;
}

bool name_is_log(const char *path, bool is_folder)
{
    const char *name = path_base(path);
    if (is_folder)
        return text_equal(name, "wandb") || text_equal(name, "__pycache__");
    return text_after(name, "events.out.tfevents.") || text_equal(name, "log.txt") ||
           ends_with_any(name, (const char *[]){".log", ".csv", ".jsonl", ".out", ".lock", NULL});
}

bool name_is_draft(const char *path)
{
    const char *name = path_base(path);
    return text_after(name, ".tmp") || text_after(name, PARTIAL_FILE_PREFIX) ||
           text_after(path, "tmp-checkpoint-") ||
           ends_with_any(name, (const char *[]){".tmp", ".temp", ".part", ".partial", NULL});
}

bool name_is_settings(const char *path)
{
    return ends_with_any(path, (const char *[]){".json", ".yaml", ".yml", ".toml", ".txt", ".cfg",
                                                ".ini", ".py", ".md", NULL});
}

static bool is_shard(const char *name)
{
    return strstr(name, "-of-") || strstr(name, "shard") || strstr(name, "rank") ||
           strstr(name, "part") || text_ends_with(name, ".distcp");
}

uint64_t name_shape(const char *path)
{
    const char *name = path_base(path);
    /* Within a folder, numbers tell the files of one save apart. */
    bool keeps_digits = name != path || is_shard(name);
    uint64_t hash = 0;
    for (const char *at = path; *at; at++)
        if (!isdigit((unsigned char)*at) || (keeps_digits && at >= name))
            hash = (hash ^ (unsigned char)*at) * 0x100000001b3;
    return hash;
}

static bool has_sibling(const struct file_list *files, const char *path, const char *name)
{
    AUTO(pool_free) struct pool pool = {0};
    return file_list_find(files,
                          pool_printf(&pool, "%.*s%s", (int)(path_base(path) - path), path, name));
}

bool names_look_finished(const struct file_list *files)
{
    const char *newest_shard = NULL, *newest_trainer = NULL;
    for (size_t i = 0; i < files->count; i++) {
        const char *path = files->files[i]->path;
        const char **newest = NULL;
        if (text_ends_with(path, ".distcp"))
            newest = &newest_shard;
        else if (text_after(path, "checkpoint-") && strchr(path, '/') == strrchr(path, '/') &&
                 (text_equal(path_base(path), "training_args.bin") ||
                  text_after(path_base(path), "rng_state_")))
            newest = &newest_trainer;
        /* Only the newest: one node may have deleted its part of an older folder. */
        if (newest && (!*newest || strverscmp(path, *newest) > 0))
            *newest = path;
    }
    return (!newest_shard || has_sibling(files, newest_shard, ".metadata")) &&
           (!newest_trainer || has_sibling(files, newest_trainer, "trainer_state.json"));
}

static const Dt__File *newest_file_ending_in(const struct file_list *files,
                                             const char *const *suffixes)
{
    const Dt__File *newest = NULL;
    for (size_t i = 0; i < files->count; i++) {
        const Dt__File *file = files->files[i];
        if (ends_with_any(file->path, suffixes) && !is_shard(path_base(file->path)) &&
            (!newest || file->modified_ns > newest->modified_ns))
            newest = file;
    }
    return newest;
}

/* One such file among others that describe it. */
static char *lone_model_file(const struct file_list *files)
{
    char *only = NULL;
    for (size_t i = 0; i < files->count; i++) {
        char *path = files->files[i]->path;
        if (name_is_settings(path))
            continue;
        if (only || !ends_with_any(path, (const char *[]){".pt", ".pth", NULL}))
            return "";
        only = path;
    }
    return only ? only : "";
}

char *names_newest_entry(struct pool *pool, const struct file_list *files)
{
    const Dt__File *lightning = newest_file_ending_in(files, (const char *[]){".ckpt", NULL});
    if (lightning)
        return lightning->path;
    char *folder = NULL, *file = NULL, *only = NULL;
    size_t top_files = 0;
    bool one_series = true;
    for (size_t i = 0; i < files->count; i++) {
        const char *path = files->files[i]->path;
        char *entry = pool_copy(pool, path, strcspn(path, "/"));
        bool is_folder = strchr(path, '/'), numbered = strpbrk(entry, "0123456789");
        if (is_folder && numbered && (!folder || strverscmp(entry, folder) > 0))
            folder = entry;
        if (is_folder)
            continue;
        only = top_files++ ? NULL : entry;
        one_series = one_series && !(numbered && file && name_shape(file) != name_shape(entry));
        if (numbered && !is_shard(entry) && (!file || strverscmp(entry, file) > 0))
            file = entry;
    }
    if (folder)
        return folder;
    return file && one_series ? file : only && files->count == 1 ? only : lone_model_file(files);
}
