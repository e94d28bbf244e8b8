#define _GNU_SOURCE
#include "lib/checkpoint/save_layout.h"

#include <ctype.h>
#include <string.h>

#include "common/text.h"

#define DIGITS "0123456789"

bool name_ends_with_any(const char *name, const char *const *suffixes)
{
    while (*suffixes && !text_ends_with(name, *suffixes))
        suffixes++;
    return *suffixes;
}

bool name_has_word(const char *text, const char *const *words)
{
    for (; *words; words++)
        for (const char *at = text; (at = strstr(at, *words)); at++)
            if ((at == text || !isalpha((unsigned char)at[-1])) &&
                !isalpha((unsigned char)at[strlen(*words)]))
                return true;
    return false;
}

uint64_t path_shape(const char *path)
{
    uint64_t hash = 0;
    for (const char *at = path; *at; at++)
        if (!isdigit((unsigned char)*at))
            hash = (hash ^ (unsigned char)*at) * 0x100000001b3;
    return hash;
}

bool path_was_set_aside(const char *path)
{
    for (const char *at = path; (at = strstr(at, SET_ASIDE_MARK)); at++) {
        const char *tag = at + strlen(SET_ASIDE_MARK);
        if (strspn(tag, DIGITS "abcdef") == 4 && tag[4] == '/')
            return true;
    }
    return false;
}

bool name_is_shard(const char *name)
{
    return strstr(name, "-of-") || strstr(name, "shard") || strstr(name, "rank") ||
           strstr(name, "part") || text_ends_with(name, ".distcp");
}

bool name_is_settings(const char *path)
{
    return name_ends_with_any(path, (const char *[]){".json", ".yaml", ".yml", ".toml", ".txt",
                                                     ".cfg", ".ini", ".py", ".md", NULL});
}

bool name_is_log(const char *path)
{
    const char *name = path_base(path);
    return text_after(name, "events.out.tfevents.") || text_equal(name, "log.txt") ||
           name_has_word(path, (const char *[]){"wandb", NULL}) ||
           name_ends_with_any(name,
                              (const char *[]){".log", ".csv", ".jsonl", ".out", ".lock", NULL});
}

bool name_is_numbered(const char *path)
{
    return strpbrk(path_base(path), DIGITS);
}

bool name_is_numbered_shard(const char *path)
{
    return name_is_shard(path_base(path)) && name_is_numbered(path);
}

char *path_folder(struct pool *pool, const char *path)
{
    return strchr(path, '/') ? path_parent(pool, path) : "";
}

bool layout_folder_has(struct pool *pool, const struct file_list *files, const char *folder,
                       const char *name)
{
    return file_list_find(files, path_join(pool, folder, name));
}

static bool has_dcp_marker(struct pool *pool, const struct file_list *files, const char *shard)
{
    /* Without collectives, "__3_0.distcp" is followed by "__3.metadata". */
    const char *folder = path_folder(pool, shard), *rank = text_after(path_base(shard), "__");
    const char *own =
        rank ? pool_printf(pool, "__%.*s.metadata", (int)strspn(rank, DIGITS), rank) : ".metadata";
    return layout_folder_has(pool, files, folder, ".metadata") ||
           layout_folder_has(pool, files, folder, own);
}

char *layout_trainer_folder(struct pool *pool, const char *path)
{
    for (char *folder = path_folder(pool, path); *folder; folder = path_folder(pool, folder)) {
        const char *number = text_after(path_base(folder), "checkpoint-");
        if (number && *number && !number[strspn(number, DIGITS)])
            return folder;
    }
    return NULL;
}

/* Other scripts name their folders so too. */
static bool is_trainers(struct pool *pool, const struct file_list *files, const char *folder)
{
    static const char *const early[] = {"training_args.bin", "rng_state", "pytorch_model_fsdp"};
    uint64_t marker = path_shape(path_join(pool, folder, TRAINER_MARKER));
    for (size_t i = 0; i < files->count; i++) {
        const char *path = files->files[i]->path, *inside = path_below(folder, path);
        for (size_t k = 0; inside && k < COUNT_OF(early); k++)
            if (text_after(inside, early[k]))
                return true;
        if (path_shape(path) == marker)
            return true;
    }
    return false;
}

static bool says_it_is_incomplete(struct pool *pool, const struct file_list *files,
                                  const char *folder)
{
    return layout_folder_has(pool, files, folder, "checkpoint-is-incomplete.txt");
}

struct end_marker layout_missing_marker(struct pool *pool, const struct file_list *files,
                                        const char *path)
{
    if (text_ends_with(path, ".distcp") && !has_dcp_marker(pool, files, path))
        return (struct end_marker){path_join(pool, path_folder(pool, path), ".metadata"), true};
    const char *folder = layout_trainer_folder(pool, path);
    bool is_unfinished = folder && (says_it_is_incomplete(pool, files, folder) ||
                                    (!layout_folder_has(pool, files, folder, TRAINER_MARKER) &&
                                     is_trainers(pool, files, folder)));
    return (struct end_marker){is_unfinished ? path_join(pool, folder, TRAINER_MARKER) : NULL,
                               false};
}

bool layout_says_unfinished(struct pool *pool, const struct file_list *files, const char *path)
{
    const char *folder = layout_trainer_folder(pool, path);
    return (text_ends_with(path, ".distcp") && !has_dcp_marker(pool, files, path)) ||
           (folder && says_it_is_incomplete(pool, files, folder));
}
