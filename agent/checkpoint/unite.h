/* The files of all members together. No I/O. */
#pragma once

#include "lib/checkpoint/manifest.h"

/* One member's part. */
struct share {
    uint32_t position; /* in the attempt that wrote it */
    const Dt__Changes *changes;
};

/* `before` with the shares laid over it, which are in the order of their positions. What differs
 * from `before` is born in version `number`. Where several wrote one name, the lowest keeps it, and
 * the others' files are kept as their own copies. The list points into all of the arguments. */
struct file_list unite(struct file_list before, const struct share *shares, size_t count,
                       uint64_t number, struct pool *pool);
