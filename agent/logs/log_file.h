/* The plain copy of the workers' output in the workspace: NAME.log, or NAME.dtrain.log if the
 * script has a use for that name, whenever that shows. It is a convenience beside the spool, so
 * failing to write it is not an error. For one thread. */
#pragma once

#include "agent/logs/own_logs.h"
#include "agent/logs/shared_file.h"
#include "agent/logs/spool.h"

struct log_place {
    const char *stem; /* the path without ".log" */
    const char *state_folder;
};

struct log_file {
    struct log_place place;
    uint64_t limit; /* past it, the file becomes PATH.1 and a new one starts */
    struct spool *spool;

    unsigned choice;          /* of name; 0 is NAME.log */
    struct shared_file open;  /* its `fd` is negative until there is something to write */
    struct shared_file ceded; /* the script's now, but with our lines still in it */
    struct own_log_slot slot;
    uint64_t inode;
    uint64_t owed; /* bytes of the latest output that are in no file of ours */
};

void log_file_open(struct log_file *file, struct log_place place, uint64_t limit,
                   struct spool *spool);
/* Call it just after giving the spool the same bytes. */
void log_file_write(struct log_file *file, const char *data, size_t size);
/* Call it often, so that the script gets its file even while it prints nothing. */
void log_file_tick(struct log_file *file);
/* Once the workers have gone. */
void log_file_close(struct log_file *file);
/* Renames dtrain's log to PATH.1, if it holds anything. */
void log_file_set_aside(struct log_place place);

/* Whether dtrain writes this file, or has rotated it. Costs one small read. Any thread may ask. */
bool log_file_is_dtrains(const char *state_folder, const struct stat *info);
