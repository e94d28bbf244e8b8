/* The ray provider, through the Jobs API of a cluster's dashboard. */
#pragma once

#include "coordinator/submit/platform.h"

#define RAY_OWN_FOLDER ".dtrain" /* in the package */

struct ray_body {
    const void *data;
    size_t size;
    const char *type; /* NULL: JSON */
};

/* api.c. Every call is safe to repeat. DT_ENOTFOUND for 404, and DT_EEXISTS for an id in use. */
int ray_open(struct platform *platform, struct dt_err *err);
int ray_call(struct platform *platform, const char *method, const char *path, struct ray_body body,
             cJSON **reply, struct dt_err *err); /* `reply` may be NULL */

struct ray_sink {
    int (*take)(void *context, const char *data, size_t size, struct dt_err *);
    void *context;
    uint64_t skipped; /* Ray sends all of a file, so this many bytes are dropped here */
};

/* A file among the logs of a node. DT_ENOTFOUND if there is none. */
int ray_read_file(struct platform *platform, const char *node_id, const char *name,
                  struct ray_sink sink, struct dt_err *err);

/* package.c. Appends a zip of the code, and of these further files. */
struct ray_extra {
    const char *name;
    const void *data;
    size_t size;
};

int ray_pack(const struct bundle *bundle, const struct ray_extra *extras, size_t count,
             struct buf *zip, struct dt_err *err);
/* Of a tar file from the driver: all, or what is at or below `only`. */
int ray_unpack(const char *archive_path, const char *only, const char *folder, size_t *files,
               uint64_t *bytes, struct dt_err *err);

/* submit.c */
int ray_submit(struct platform *platform, const struct submission *submission,
               struct platform_job *out, struct dt_err *err);
