/* Lists of files: made from a folder, and passed through a call. */
#pragma once

#include <sys/stat.h>

#include "proto/rpc.h"

enum {
    FILE_COUNT_LIMIT = 1000000,
    FILE_DEPTH_LIMIT = 64,
    FILE_PATH_LIMIT = 4000
};

/* Stands for "/" in the name of a file that a job wrote outside its workspace. */
#define OUTSIDE_FOLDER "outside-workspace"

struct file_list {
    Dt__File **files;
    size_t count;
};

void file_list_add(struct pool *pool, struct file_list *list, Dt__File *file);
/* By path, which puts a folder before its contents. Drops repeats. */
void file_list_sort(struct file_list *list);
Dt__File *file_list_find(const struct file_list *sorted, const char *path);
uint64_t file_list_bytes(const struct file_list *list);

/* Whether `path` is `folder` or lies below it. "" and "." are the root. */
bool file_path_is_within(const char *folder, const char *path);
/* Relative, within the limits, and with no empty, "." or ".." part. */
bool file_path_is_safe(const char *path);
/* Fills in all but the path and a link's target. */
void file_describe(Dt__File *file, const struct stat *info);
/* Whether the file at `info` still is as `file` describes it, going by size and time. */
bool file_matches(const Dt__File *file, const struct stat *info);

enum walk_choice {
    WALK_SKIP,
    WALK_TAKE,
    WALK_ENTER /* a folder's contents, without the folder itself */
};

struct walk {
    int root_fd;
    /* Returns a walk_choice, or -1 to fail. NULL takes everything. */
    int (*choose)(void *context, const char *path, const struct stat *info, struct dt_err *err);
    void *context;
};

/* Adds `start` and all below it; "" is the root. Follows a link only at `start`, and passes over
 * devices, sockets and pipes. */
int file_list_walk(struct pool *pool, const struct walk *walk, const char *start,
                   struct file_list *list, struct dt_err *err);

/* `summary` may be NULL in both. Receiving refuses unsafe paths. */
int file_list_send(struct rpc_call *call, const struct file_list *list, Dt__ResultsSummary *summary,
                   struct dt_err *err);
int file_list_receive(struct rpc_call *call, struct pool *pool, struct file_list *list,
                      Dt__ResultsSummary **summary, struct dt_err *err);
/* For a reader that need not keep the whole list. */
Dt__Transfer *file_list_receive_page(struct rpc_call *call, struct pool *pool, size_t count_so_far,
                                     struct dt_err *err);
