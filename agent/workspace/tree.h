/* Walking through a job's files. A link that leads out of the workspace is followed, and what lies
 * behind it is named as if it were in the link's place. */
#pragma once

#include "agent/workspace/scope.h"

struct tree_folder {
    const char *path, *real;
    const char *top;   /* the real folder that links may lead within: a root, or a link's target */
    bool is_elsewhere; /* others may write there too */
};

struct tree_entry {
    const char *path, *real;
    const struct stat *info;
    const char *target; /* of a link, or of the one that it was reached through; or "" */
    bool is_elsewhere;
};

/* All but `take` may be NULL. */
struct tree_visitor {
    void *context;
    int (*take)(void *context, const struct tree_entry *entry, struct dt_err *err);
    void (*enter)(void *context, const struct tree_folder *folder); /* before it is listed */
    void (*pass_over)(void *context, const char *path, const char *why);
    bool takes_torn; /* what a restore has moved aside */
};

/* In the order of names within each folder. Only "no such file" is passed over in silence. */
int tree_walk(const struct scope *scope, const struct tree_visitor *visitor, struct dt_err *err);
/* One entry of a folder that was entered, and all below it. */
int tree_visit(const struct scope *scope, const struct tree_visitor *visitor,
               const struct tree_folder *folder, const char *name, struct dt_err *err);

/* With `origin` set for all. */
Dt__File *tree_describe(struct pool *pool, const struct tree_entry *entry);
/* Sorted. */
int tree_list(const struct scope *scope, struct pool *pool, struct file_list *list,
              struct dt_err *err);
/* For reading, so that the file's access time still shows whether the job has read it. */
int tree_open(const char *real);
