/* Which files in the workspace are dtrain's copies of the workers' output. They are known by
 * inode, in the state folder, so that a name says nothing and a restarted agent still knows.
 * A file that cannot be shown to be dtrain's is the script's. One thread writes; any may ask. */
#pragma once

#include <sys/stat.h>

#include "common/base.h"

struct own_log {
    uint64_t inode, size;
    uint64_t arriving;   /* bytes of a write that may not have been made */
    int64_t modified_ns; /* 0 while it is open, or if the agent died with it open */
};

/* A place in the list, for an entry that changes with every write. */
struct own_log_slot {
    int fd;
    size_t index;
};

/* The inode's place, or a new one. `fd` is the caller's to close, and negative on failure. */
struct own_log_slot own_logs_slot(const char *state_folder, uint64_t inode);
bool own_logs_put(struct own_log_slot slot, struct own_log entry);
void own_logs_forget(const char *state_folder, uint64_t inode);
/* Whether the file holds just what dtrain wrote. For one that nobody is writing. */
bool own_logs_vouch_for(const char *state_folder, const struct stat *info);
/* The same for a file that is being written, where the script's hand shows a moment late. */
bool own_logs_contain(const char *state_folder, const struct stat *info);
