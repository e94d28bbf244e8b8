/* The code to be deployed: which files of the user's folder it is made of. */
#pragma once

#include "coordinator/code/tracked.h"
#include "lib/files/file_list.h"

struct omission {
    const char *path;
    const char *why; /* NULL if it is sent after all */
    bool is_folder, is_secret;
};

struct bundle {
    const char *folder;    /* absolute */
    const char *script;    /* relative to it, or "" */
    bool is_whole_project; /* the script's scripts/ or src/ is only a part of it */
    bool is_a_copy;        /* of an earlier run's */
    int folder_fd;
    struct file_list files; /* sorted */
    struct tracked tracked;
    struct omission *omissions;
    size_t omission_count;
    struct strings with_tokens; /* files that are sent, though they seem to hold one */
};

/* Any of the three may be NULL. With `words`, which is the rest of the command line, the code may
 * be the project around the script's folder. Start `folder_fd` at -1. */
int bundle_gather(struct pool *pool, const char *workdir, const char *script, const char *words,
                  struct bundle *bundle, struct dt_err *err);
void bundle_note_omission(struct pool *pool, struct bundle *bundle, struct omission omission);
/* Both take a file or folder out again, if it is in. */
void bundle_leave_out(struct pool *pool, struct bundle *bundle, const char *path, const char *why);
void bundle_leave_out_below(struct pool *pool, struct bundle *bundle, const char *relative_path,
                            const char *why);
/* The same, but for what git tracks there. */
void bundle_leave_out_untracked(struct pool *pool, struct bundle *bundle, const char *relative_path,
                                const char *why);
void bundle_close(struct bundle *bundle);

/* Covers the command, the requirements files, and any file that the command names. */
int bundle_setup_hash(struct pool *pool, const struct bundle *bundle, const char *setup,
                      ProtobufCBinaryData *hash, struct dt_err *err);
