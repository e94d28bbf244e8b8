/* One program's output on its way to the logs: masked, cut at line ends so that ranks do not mix
 * within a line, and with its end kept for `ps` and for failure reports. For one thread. */
#pragma once

#include "agent/logs/log_file.h"
#include "agent/logs/mask.h"
#include "agent/logs/spool.h"

struct tap {
    struct spool *spool;
    struct log_file *file; /* may be NULL */
    int32_t source;
    struct mask mask;
    void (*on_text)(struct tap *, const char *text,
                    size_t size); /* as it is passed on; may be NULL */
    void *context;

    struct buf unfinished;
    int64_t unfinished_since;
    struct buf recent;
};

void tap_feed(struct tap *tap, const char *data, size_t size);
/* Passes on an unfinished line, such as a progress bar, that has waited long enough. */
void tap_tick(struct tap *tap);
/* Passes on all that is held back. More output may still follow. */
void tap_flush(struct tap *tap);
void tap_close(struct tap *tap);

/* The last lines that are not blank, as a terminal would leave them, cut at the front to fit. */
void tap_last_lines(const struct tap *tap, size_t lines, char *out, size_t size);
