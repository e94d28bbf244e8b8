/* Child processes. */
#pragma once

#include <sys/types.h>

#include "common/buf.h"
#include "common/err.h"

struct spawn_spec {
    char *const *argv;
    const char *program; /* NULL: argv[0], found on PATH */
    char *const *env;    /* NULL: this process's */
    const int *fds;      /* the child's descriptors 0, 1, ...; it gets no others */
    size_t fd_count;
    bool new_session;
};

/* The child starts with default signal handling. Returns its pid. */
pid_t spawn(const struct spawn_spec *spec, struct dt_err *err);
/* Reaps the child, killing it at the deadline. Returns its code as a shell would give it. */
int spawn_wait(pid_t pid, int64_t deadline);

struct captured {
    struct buf output, errors; /* the last MiB of each */
    int exit_code;
};

/* Runs a program to its end with `input` on its stdin. DT_ETIMEOUT if it neither takes input
 * nor ends for `patience_ms`. It shares no terminal with us, so Ctrl-C is ours alone to handle. */
int spawn_capture(char *const *argv, const void *input, size_t input_size, int64_t patience_ms,
                  struct captured *result, struct dt_err *err);

/* Is called whenever the output has grown, and may take from it. False kills the program. */
struct drain {
    bool (*take)(void *context, struct buf *output);
    void *context;
};

/* The same for output of any size: none is dropped, and it renews the patience as input does. */
int spawn_drain(char *const *argv, const void *input, size_t input_size, int64_t patience_ms,
                struct drain drain, struct captured *result, struct dt_err *err);
void captured_free(struct captured *result);
