/* Files of this machine, into a bucket. */
#pragma once

#include <stdatomic.h>

#include "storage/store.h"

struct push {
    const Dt__DataSet *files; /* each with its path, size and origin */
    bool names_the_object;    /* the store's address is the one file's own, and not its folder's */
    struct transfer_meter meter;
    _Atomic uint64_t sent_bytes;
};

/* Skips what is there already. */
int store_push(struct store *store, struct push *push, struct dt_err *err);
