/* Runs programs side by side, each under a subreaper, until they and all that they forked are gone.
 */
#pragma once

#include "agent/worker/process.h"
#include "common/buf.h"

enum ending_kind {
    ENDED_BY_EXIT,   /* value: the exit code */
    ENDED_BY_SIGNAL, /* value: the signal */
    NEVER_STARTED,   /* value: errno */
};

struct ending {
    enum ending_kind kind;
    int value;
    bool out_of_memory;
};

int ending_exit_code(struct ending ending); /* as a shell would give it */

#define KEEP_GOING (-1)

/* All are called from the thread in process_set_run(). Only `output` is required. */
struct process_set_hooks {
    void *context;
    void (*started)(void *context, size_t index, pid_t pid);
    void (*output)(void *context, size_t index, bool is_errors, const char *data, size_t size);
    /* Once for each program, after the output that it wrote itself. Its children may write on. */
    void (*ended)(void *context, size_t index, struct ending ending);
    /* Several times a second, and whenever `wake_fd` is readable. Returns KEEP_GOING, or the
     * milliseconds that everything gets between TERM and KILL. */
    int64_t (*tick)(void *context);
    int wake_fd;          /* 0 for none */
    bool output_may_wait; /* for a tenth of a second, which loses the order between streams */
    /* Once for each program that Slurm itself has sent TERM. */
    void (*signalled)(void *context);
};

void process_set_run(const struct process_spec *specs, size_t count,
                     const struct process_set_hooks *hooks);

/* Runs one program for its stdout, of which it keeps the first MiB. Returns false if it had to
 * be killed for taking too long. */
bool process_set_capture(const struct process_spec *spec, int64_t timeout_ms, struct buf *output,
                         struct ending *ending);
