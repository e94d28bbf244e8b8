/* Which image to build, and from what. config.ini remembers it, in the form that `ads opctl` uses.
 */
#pragma once

#include "common/err.h"
#include "common/pool.h"

#define IMAGE_SETTINGS_FILE "config.ini"

/* From flags. What is NULL is filled in by image_settle(). */
struct image_choices {
    const char *tag, *registry, *dockerfile, *source_folder, *key_mount;
    const char *name; /* whole, in place of the first two; ignored if it starts with '@' */
    struct strings build_args;
    bool increments, pushes, skips_build, skips_push;
};

/* Flags go before a whole name, that before the file, and that before the defaults. */
int image_settle(struct pool *pool, struct image_choices *image, struct dt_err *err);
/* Leaves all else in the file as it is. */
int image_remember(const struct image_choices *image, struct dt_err *err);
