/* Remembers which files of a folder held no credentials, so that the next deploy of a large
 * project reads only those that have changed. It is a cache: losing it costs only time. */
#pragma once

#include <sys/stat.h>

#include "common/pool.h"

struct cleared_files;

struct cleared_files *cleared_files_load(struct pool *pool, const char *folder);
/* Whether this very file was cleared, and is untouched since. If so it stays remembered. */
bool cleared_files_recall(struct cleared_files *cleared, const char *path, const struct stat *info);
void cleared_files_add(struct cleared_files *cleared, const char *path, const struct stat *info);
void cleared_files_save(struct cleared_files *cleared);
