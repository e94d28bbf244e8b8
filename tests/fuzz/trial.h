/* One input given to one target, and what targets use to take it apart and judge the outcome. */
#ifndef DTRAIN_TESTS_FUZZ_TRIAL_H
#define DTRAIN_TESTS_FUZZ_TRIAL_H

#include <stdbool.h>
#include <string.h>

#include "common/buf.h"
#include "common/err.h"
#include "common/pool.h"

/* Divides an input into parts, such as frames or replies. Unlike lengths, it survives mutation. */
#define PART_SEPARATOR "\n%%\n"

enum {
    INPUT_LIMIT = 16384 /* all that a target writes must fit a socket's buffer */
};

struct trial {
    struct pool *pool;
    struct dt_err *err;
    const char *rest, *end; /* `rest` is NULL after the last part */
};

/* With nothing after it, so that ASan sees a read past the end. */
struct part {
    const char *data;
    size_t size;
};

bool has_part(const struct trial *trial);
/* After the last part these give empty ones. */
struct part next_part(struct trial *trial);
char *next_text(struct trial *trial);
const char *next_as_file(struct trial *trial, const char *path); /* returns `path` */
struct buf next_buf(struct trial *trial);                        /* in the pool; for reading only */

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : requirement_failed(#condition, __FILE__, __LINE__))
void requirement_failed(const char *condition, const char *file, int line)
    __attribute__((noreturn));

/* Returns `is_accepted`, having required that a refusal says why. */
bool judged(struct trial *trial, bool is_accepted);
bool same_bytes(const void *left, size_t left_size, const void *right, size_t right_size);
/* Judged without the product's own check. */
bool path_stays_inside(const char *path);

void file_write_anew(const char *path, struct part part);
/* A socket from which these bytes can be read, and then the end. The caller closes both. */
int socket_holding(struct part bytes, int *far_end);
/* Appends what can be read without waiting. */
void socket_drain(int fd, struct buf *out);

/* An empty folder for a target to fill. Removing it requires that nothing in it leads outside. */
const char *fenced_folder_make(struct trial *trial);
void fenced_folder_remove(struct trial *trial);

#endif
