/* Whole files and folders. */
#pragma once

#include <sys/stat.h>

#include "common/buf.h"
#include "common/err.h"
#include "common/pool.h"

/* Appends the file to `out`. DT_ENOTFOUND if it is absent, DT_ELIMIT past `limit` bytes. */
int file_read(const char *path, size_t limit, struct buf *out, struct dt_err *err);
/* The same for UTF-8, less any byte order mark and with "\n" line ends. DT_EINVAL if it is not. */
int file_read_text(const char *path, size_t limit, struct buf *out, struct dt_err *err);

enum durability {
    SURVIVES_CRASH,
    SURVIVES_POWER_LOSS
};

/* Readers see the old contents or the new, never a mixture. */
int file_replace(const char *path, const void *data, size_t size, mode_t mode,
                 enum durability durability, struct dt_err *err);
/* Both are false if there is no telling, as when a folder on the way cannot be read. */
bool file_exists(const char *path);
bool file_is_absent(const char *path);
/* Renames a file that could not be read to PATH.unreadable-ID, so that a new one can be written.
 * Absent already is fine. */
int file_keep_unreadable(const char *path, struct dt_err *err);

/* Returns a descriptor that holds an exclusive lock until it is closed. DT_ETIMEOUT if the lock
 * is still taken at the deadline. */
int file_lock(const char *path, int64_t deadline, struct dt_err *err);

int folder_make(const char *path, mode_t mode, struct dt_err *err); /* with its parents */
/* Sorted names, without "." and "..". A missing folder is empty, and a failure leaves no names. */
int folder_list(struct pool *pool, int parent_fd, const char *path, struct strings *names,
                struct dt_err *err);
/* Removes a file or a whole tree without following links. Absent already is fine. */
int path_remove(const char *path, struct dt_err *err);

char *path_join(struct pool *pool, const char *folder, const char *name);
/* Without empty and "." parts, and so relative. */
char *path_tidy(struct pool *pool, const char *path);
/* With a leading "~" replaced, if HOME is set. */
const char *path_with_home(struct pool *pool, const char *path);
char *path_parent(struct pool *pool, const char *path);
const char *path_base(const char *path);
/* Absolute, with links resolved. NULL and errno if the path does not exist. */
char *path_real(struct pool *pool, const char *path);
char *path_absolute(struct pool *pool, const char *path);
/* What follows "folder/" in `path`, or NULL if it lies elsewhere. */
const char *path_below(const char *folder, const char *path);

int64_t stat_modified_ns(const struct stat *info);
int64_t stat_changed_ns(const struct stat *info);
