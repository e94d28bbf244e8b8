/* What git tracks, as git itself says. */
#pragma once

#include "common/buf.h"
#include "common/err.h"
#include "common/pool.h"

/* Start from {0}. */
struct tracked {
    struct work_tree *trees;
    size_t count;
};

/* Runs git there for its output. Returns its exit code, or -1. */
int git_ask(const char *folder, const struct strings *words, struct buf *output,
            struct dt_err *err);
bool folder_is_in_repository(struct pool *pool, const char *folder);
/* Adds what is tracked below this absolute path. A submodule is added when it is reached. */
void tracked_add(struct pool *pool, struct tracked *tracked, const char *folder);
/* Whether the absolute path is tracked, or is a folder that holds something that is. */
bool tracked_has(const struct tracked *tracked, const char *path);
