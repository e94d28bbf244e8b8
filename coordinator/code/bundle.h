/* The code to be deployed: which files of the user's folder it is made of. */
#pragma once

#include "proto/file_list.h"

struct bundle {
    const char *folder; /* absolute */
    const char *script; /* relative to it, or "" */
    int folder_fd;
    struct file_list files;  /* sorted */
    struct strings left_out; /* by dtrain's own rules rather than the user's, with the reason */
};

/* Either of `workdir` and `script` may be NULL. Start `folder_fd` at -1. */
int bundle_gather(struct pool *pool, const char *workdir, const char *script, struct bundle *bundle,
                  struct dt_err *err);
/* Takes a file out again, if it is in. */
void bundle_leave_out(struct pool *pool, struct bundle *bundle, const char *path);
void bundle_leave_out_below(struct bundle *bundle, const char *relative_path);
void bundle_close(struct bundle *bundle);

/* Covers the command, the requirements files, and any file that the command names. */
int bundle_setup_hash(struct pool *pool, const struct bundle *bundle, const char *setup,
                      ProtobufCBinaryData *hash, struct dt_err *err);
