/* Hides secrets in a stream of output, even where one is split between two reads, and each line
 * of one that has several. */
#pragma once

#include "common/buf.h"

struct mask {
    char *const *secrets; /* borrowed */
    size_t secret_count;
    struct buf held; /* may be the start of a secret */
    struct mask_index *index;
};

/* Appends to `out` all that can no longer turn out to be part of a secret. */
void mask_feed(struct mask *mask, const char *data, size_t size, struct buf *out);
/* At the end of the stream: appends the rest, and frees the mask's memory. */
void mask_finish(struct mask *mask, struct buf *out);
