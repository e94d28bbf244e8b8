/* Filling a folder with a set of data, a piece at a time and from several threads.
 *
 * A file takes its name only when it is whole and its checksum is right. Until then it has a hidden
 * one, and ends in a byte for each piece that says whether it has come, so that any later try goes
 * on from there. Its time then tells which object it is, and spares checking it again. */
#pragma once

#include "storage/download.h"

struct staging;

struct staging_watch {
    struct cancellation cancellation;
    struct transfer_meter meter; /* all work counts, checking too */
};

/* Waits for any other agent that is filling the same folder, and finds what is missing. DT_ELIMIT
 * if the disk has no room for that. `set` must outlive it. */
struct staging *staging_open(const Dt__DataSet *set, const char *folder, struct staging_watch watch,
                             struct dt_err *err);
void staging_close(struct staging **staging);

struct ranges {
    Dt__Range **items;
    size_t count;
};

struct ranges staging_missing(struct staging *staging, struct pool *pool);
uint64_t staging_total_bytes(const struct staging *staging); /* that were missing at first */
uint64_t staging_done_bytes(const struct staging *staging);
bool staging_has(const Dt__Object *object, const struct stat *file);

/* One of the missing ranges, being written. */
struct piece {
    struct staging *staging;
    const Dt__Range *range;
    int fd;
    uint64_t written;
};

int piece_begin(struct piece *piece, struct staging *staging, const Dt__Range *range,
                struct dt_err *err);
int piece_write(void *piece, const char *data, size_t size, struct dt_err *err);
/* DT_EPROTO if it was a file's last, and the file is damaged: all of that is then missing again. */
int piece_finish(struct piece *piece, bool checks, struct dt_err *err);
void piece_close(struct piece *piece);

/* Gets what is missing from `store`, or else from those objects that have URLs. The error is
 * transient if the source cannot be reached or is overloaded. */
int staging_download(struct staging *staging, struct store *store, struct dt_err *err);
/* Whether that error is the source's own answer, which any other machine would get too. */
bool staging_blames_source(enum dt_code code);
