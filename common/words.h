/* A command line given as one string. */
#pragma once

#include "common/err.h"
#include "common/pool.h"

/* Appends the words that a POSIX shell would find in `text`, following its quotes, backslashes and
 * comments. Nothing is expanded or run: $, *, ~ and operators such as > are ordinary characters,
 * and a line end is a blank. An unclosed quote is DT_EUSAGE, and leaves `out` as it was. */
int text_split_words(struct pool *pool, const char *text, struct strings *out, struct dt_err *err);
