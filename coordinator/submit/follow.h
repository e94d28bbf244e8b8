/* A platform's job as it goes: its log, and changes in its state. */
#pragma once

#include "coordinator/logs/printer.h"
#include "coordinator/submit/platform.h"
#include "coordinator/submit/reports.h"

#define NO_RANK (-2)

/* Set the first five. It owns the printer, and keeps `job` up to date. */
struct follower {
    struct platform *platform;
    struct platform_job *job;
    struct printer *printer; /* NULL: the log is not read */
    int64_t node, rank;      /* -1 for all; NO_RANK shows only notes */

    struct log_reading reading;
    struct buf scratch, condition;
    struct reports reports;
    bool has_news, has_run, has_written;
};

/* Shows what the log has gained. */
int follower_read(struct follower *follower, struct dt_err *err);
/* Until the job has ended and all of its log is shown. It outlasts a loss of the network.
 * DT_ETIMEOUT at the deadline, and DT_ECANCELLED after interrupt_defer() and a signal. */
int follower_run(struct follower *follower, int64_t deadline, struct dt_err *err);
void follower_close(struct follower *follower);

/* Calls `take` for each line, without its newline. */
void each_line(const char *lines, size_t size, void (*take)(void *, const char *, size_t),
               void *context);
