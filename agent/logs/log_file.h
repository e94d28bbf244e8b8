/* The plain copy of the workers' output in the workspace, such as train.log. It is a convenience
 * beside the spool, so failing to write it is not an error. For one thread. */
#pragma once

#include "common/base.h"

struct log_file {
    const char *path;
    uint64_t limit; /* past it, the file becomes PATH.1 and a new one starts */
    int fd;
    uint64_t size;
};

void log_file_open(struct log_file *file, const char *path, uint64_t limit);
void log_file_write(struct log_file *file, const char *data, size_t size);
void log_file_close(struct log_file *file);
/* Renames a log that holds anything to PATH.1. */
void log_file_set_aside(const char *path);
