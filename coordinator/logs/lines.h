/* Turns one program's bytes back into lines. Of a line that "\r" has painted over, only what a
 * terminal would finally show is kept. */
#pragma once

#include "common/buf.h"

#define LINE_LIMIT MIB /* a longer line comes in pieces */

/* Start from {0}. */
struct lines {
    struct buf unfinished;
    bool repainted;     /* the unfinished line is a progress bar */
    bool after_return;  /* the next text replaces it */
    bool already_shown; /* as it stands */
};

struct line_sink {
    void (*take)(void *context, const char *line, size_t size);
    void *context;
};

void lines_feed(struct lines *lines, const char *data, size_t size, struct line_sink sink);
/* Gives the present state of a progress bar, if there is one and it has changed. */
bool lines_show_bar(struct lines *lines, struct line_sink sink);
/* Gives the unfinished line, if any, and frees the memory. */
void lines_finish(struct lines *lines, struct line_sink sink);
