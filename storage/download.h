/* A range of an object, taken up again wherever a connection breaks. */
#pragma once

#include "storage/store.h"

/* Takes bytes in order. */
struct byte_sink {
    int (*write)(void *context, const char *data, size_t size, struct dt_err *);
    void *context;
};

/* Where an object's address leads, for all of its pieces to share. */
struct shortcut {
    struct monitor lock;
    struct pool pool;
    bool is_known;
    const char *url; /* NULL if it leads to no other host */
};

struct shortcut *shortcut_new(void);
void shortcut_free(struct shortcut *shortcut); /* or NULL */

struct download {
    struct web *web;
    struct store *store; /* NULL: the object's own URL, with `bearer` */
    const char *bearer;
    const Dt__Object *object;
    uint64_t offset, length; /* UINT64_MAX for all of an object that has no size */
    struct byte_sink to;
    bool is_opaque;            /* set if the server says that its ETag is no checksum */
    struct shortcut *shortcut; /* or NULL */
    enum {
        SOURCE_REFUSED,
        SOURCE_UNREACHED,
        SINK_FAILED
    } failure; /* set with an error */
};

/* Gives up after two minutes with no progress, besides the pauses that a server asks for.
 * DT_ESTATE if the object is not the one listed. */
int download_range(struct download *download, struct dt_err *err);

/* Calls `work` for each index below `count`, on several threads that each have a connection. Stops
 * at the first failure. */
int web_each(size_t count, size_t threads, struct cancellation cancellation,
             int (*work)(void *context, struct web *web, size_t index, struct dt_err *),
             void *context, struct dt_err *err);
