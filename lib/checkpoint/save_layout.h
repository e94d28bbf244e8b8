/* How frameworks lay out their saves: what their names say, and which file ends one. Names
 * never decide what is kept. No I/O. */
#pragma once

#include "lib/files/file_list.h"

#define TRAINER_MARKER "trainer_state.json"
/* With four hexadecimal digits, it ends the name of a folder of an earlier job's saves. */
#define SET_ASIDE_MARK ".old-"

/* The same for paths that differ only in their numbers. */
uint64_t path_shape(const char *path);
char *path_folder(struct pool *pool, const char *path); /* "" at the top */
/* Both lists end in NULL. */
bool name_ends_with_any(const char *name, const char *const *suffixes);
bool name_has_word(const char *text, const char *const *words);
bool name_is_numbered(const char *path);
bool path_was_set_aside(const char *path);
bool name_is_shard(const char *name);
bool name_is_numbered_shard(const char *path);
bool name_is_settings(const char *path); /* it describes a run, and holds none of its work */
/* Versions of format 1 left these out. */
bool name_is_log(const char *path);

struct end_marker {
    const char *path;   /* NULL if the save lacks none */
    bool is_background; /* such saves are written while training goes on */
};

/* The file that a framework writes last in the save that `path` belongs to, if that is missing. */
struct end_marker layout_missing_marker(struct pool *pool, const struct file_list *files,
                                        const char *path);
/* Only where the save's own files leave no doubt of it. */
bool layout_says_unfinished(struct pool *pool, const struct file_list *files, const char *path);
/* The checkpoint-N that the path lies in, or NULL. */
char *layout_trainer_folder(struct pool *pool, const char *path);
bool layout_folder_has(struct pool *pool, const struct file_list *files, const char *folder,
                       const char *name);
