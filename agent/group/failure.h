/* Reading a failed worker's last words, and putting a failure into words. */
#pragma once

#include "agent/group/group.h"
#include "common/pool.h"

enum {
    FAILURE_OUTPUT_BYTES = 32 * KIB /* NCCL's watchdog prints long stacks after its error */
};

/* Fills `detail` with the last lines of `output` that are not part of such stacks. */
void failure_take_output(struct failure *failure, const char *output);
/* Sets `secondary` and `out_of_memory` from the output in `detail`. */
void failure_classify(struct failure *failure);
/* One line, without the output: "rank 1 on node 1 was killed by signal 9 (SIGKILL)". */
char *failure_summary(struct pool *pool, const struct failure *failure);
bool failure_has_output(const struct failure *failure);
/* The job's exit code, as a shell would give it. */
int failure_exit_code(const struct failure *failure);
