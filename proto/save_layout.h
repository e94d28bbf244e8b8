/* How frameworks lay out their saves: which file ends one, and which path resumes from it. Names
 * never decide what is kept. No I/O. */
#pragma once

#include "proto/file_list.h"

/* The same for paths that differ only in their numbers. */
uint64_t path_shape(const char *path);
bool name_is_shard(const char *name);
bool name_is_numbered_shard(const char *path);
bool name_is_settings(const char *path); /* it describes a run, and holds none of its work */
/* Versions of format 1 left these out. */
bool name_is_log(const char *path);

bool file_has_tensors(const Dt__File *file); /* and is whole */

struct end_marker {
    const char *path;   /* NULL if the save lacks none */
    bool is_background; /* such saves are written while training goes on */
};

/* The file that a framework writes last in the save that `path` belongs to, if that is missing. */
struct end_marker layout_missing_marker(struct pool *pool, const struct file_list *files,
                                        const char *path);
/* The save that was written last, as the path that its framework wants: "." for the root, and ""
 * if there is none. With `folders`, only they are looked in, and "" stands for the root. */
char *layout_newest_save(struct pool *pool, const struct file_list *files, struct strings folders);
