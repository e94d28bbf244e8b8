/* The file of `ray up`, as far as it says which machines to rent and how to prepare them. */
#pragma once

#include "common/err.h"
#include "coordinator/providers/want.h"

struct ray_mount {
    const char *remote, *local;
};

struct ray_file {
    struct want want;
    struct ray_mount *mounts;
    size_t mount_count;
    struct strings excluded, commands;
    struct strings notes; /* what the user should know was read otherwise than Ray reads it */
};

int ray_file_read(struct pool *pool, const char *path, struct ray_file *file, struct dt_err *err);
