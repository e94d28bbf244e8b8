/* From a bucket or another store to this laptop. */
#pragma once

#include "storage/store.h"

struct pulled {
    size_t files;
    uint64_t bytes, moved_bytes;
};

/* data_set_list(), with its warnings said. */
int data_list_saying(struct pool *pool, struct store *store, Dt__DataSet *set, struct dt_err *err);
/* Of a store of checkpoints it takes the newest, into a folder that must be new. */
int data_pull(const char *from, const char *to, struct pulled *pulled, struct dt_err *err);
/* Each of these objects goes to its path below `to`. */
int data_pull_listed(struct store *store, const Dt__DataSet *set, const char *to,
                     struct pulled *pulled, struct dt_err *err);
/* Those in a bucket's folder, the one written last first. DT_ENOTFOUND if there are none. */
int data_list_folders(struct pool *pool, const char *from, struct strings *names,
                      struct dt_err *err);
/* The newest version of each store at or below `from`, to the same place below `to`. */
int data_pull_checkpoints(const char *from, const char *to, struct pulled *pulled,
                          struct dt_err *err);
