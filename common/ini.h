/* INI files, as AWS's and Oracle's tools write them. At most 1 MiB, in lines of 16 KiB. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

struct ini_entry {
    const char *section, *name, *value;
};

struct ini {
    struct ini_entry *entries;
    size_t count;
    struct strings sections; /* in order, the empty ones too */
};

/* A file that is absent is empty. */
int ini_read(struct pool *pool, const char *path, struct ini *ini, struct dt_err *err);
/* The last value that is not empty, or NULL. Names are in any case. What is indented
 * under a name that has no value is called "PARENT.NAME". */
const char *ini_get(const struct ini *ini, const char *section, const char *name);
