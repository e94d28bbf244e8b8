/* What --data names, and the objects in it. */
#pragma once

#include "storage/store.h"

/* SRC[:DEST]. The destination is "" if none was given. Reaches nothing. */
Dt__DataSet *data_set_parse(struct pool *pool, const char *text, struct dt_err *err);
/* Lists a set, sorted, and settles its destination. `store` is NULL for a folder or a file, which
 * are not yet hashed. A name that cannot be a file below the destination is left out, with a line
 * in `warnings`. */
int data_set_list(struct pool *pool, struct store *store, Dt__DataSet *set,
                  struct strings *warnings, struct dt_err *err);
Dt__Object *data_set_find(const Dt__DataSet *sorted, const char *path);
uint64_t data_set_bytes(const Dt__DataSet *set);
