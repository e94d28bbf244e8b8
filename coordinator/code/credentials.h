/* Recognising private keys and credential files, by their conventional names and by content. */
#pragma once

#include <sys/stat.h>

#include "coordinator/code/cleared.h"
#include "coordinator/code/ignore.h"

struct credential_rules {
    struct ignore_rules names;
    const char *home;              /* the user's, with links resolved; or NULL */
    struct cleared_files *cleared; /* or NULL, to read every file */
};

struct credential_rules credential_rules_make(struct pool *pool);

struct credential_finding {
    const char *kind; /* such as "a private key"; NULL if the path is none */
    bool has_token;   /* among other things, which the job may well need */
};

/* `path` is absolute. Files of over 256 KiB, or programs of over 16 MiB, go by their names alone.
 */
struct credential_finding credential_find(const struct credential_rules *rules, const char *path,
                                          const struct stat *info);
bool credential_is_in(const char *line); /* a token, or a secret under a name that says so */
/* Of a file or a variable. It errs towards yes. */
bool name_suggests_secret(const char *name);
