/* Copies of the code on the laptop itself. */
#pragma once

#include "coordinator/code/bundle.h"

/* Replaces whatever is at `folder`. */
int code_copy(const struct bundle *bundle, const char *folder, struct dt_err *err);
/* Opens such a copy, all of which is code. */
int code_open_copy(const char *folder, struct pool *pool, struct bundle *bundle,
                   struct dt_err *err);
/* Makes folders of its own at `to`, with a link to each file of `from`, which is absolute. So what
 * is added there stays there. */
int code_link_files(const char *from, const char *to, struct dt_err *err);
