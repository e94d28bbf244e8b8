/* The file of `ray up`, as far as it says which machines to rent and how to prepare them. */
#pragma once

#include "common/err.h"
#include "coordinator/machine/requirements.h"

struct ray_mount {
    const char *remote, *local;
};

/* Where a command calls `ray start` or `ray stop`. */
#define RAY_STAND_IN "$HOME/.dtrain/ray-stand-in"

struct ray_command {
    const char *shown, *script;
    bool is_heads; /* only node 0 runs it */
};

struct ray_file {
    struct requirements requirements;
    struct ray_mount *mounts;
    size_t mount_count;
    struct strings excluded;
    struct ray_command *commands;
    size_t command_count;
    const char *resources, *head_resources; /* as JSON, for node 0 the latter; or NULL */
    const char *open_count; /* why the file does not settle how many nodes to rent, or NULL */
    struct strings notes;   /* what the user should know was read otherwise than Ray reads it */
};

int ray_file_read(struct pool *pool, const char *path, struct ray_file *file, struct dt_err *err);
