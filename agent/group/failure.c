#define _GNU_SOURCE
#include "agent/group/failure.h"

#include <signal.h>
#include <string.h>

#include "common/text.h"

/* What Gloo, NCCL and PyTorch's store say when the rank at the other end has died. */
static const char *const peer_loss_signs[] = {
    "Connection closed by peer",
    "Connection reset by peer",
    "Connection closed by remote peer",
    "Connection was likely closed",
    "DistNetworkError",
    "ncclRemoteError",
    "remote process exited",
    "NCCL communicator was aborted",
    "Watchdog caught collective operation timeout",
    "connectFullMesh failed",
    "TCPStore server has shut down",
    "gloo/transport/",
};

static const char *const memory_signs[] = {
    "out of memory",
    "MemoryError",
    "std::bad_alloc",
    "can't allocate memory",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_ALLOC_FAILED",
    "Failed to CUDA calloc", /* NCCL's */
};

/* After one of these every CUDA call fails, so errors of memory and of NCCL are only its effects.
 */
static const char *const bad_kernel_signs[] = {
    "device-side assert", "illegal memory access",      "illegal instruction",
    "misaligned address", "unspecified launch failure",
};

static bool mentions(const char *output, const char *const *signs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (text_contains_any_case(output, signs[i]))
            return true;
    return false;
}

/* What Python's fault handler prints on an abort. */
static bool is_of_thread_dump(const char *line)
{
    static const char *const starts[] = {"Fatal Python error: Aborted", "Thread 0x",
                                         "Current thread", "Extension modules:", "  "};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (text_after(line, starts[i]))
            return true;
    return false;
}

void failure_take_output(struct failure *failure, const char *output)
{
    AUTO(pool_free) struct pool pool = {0};
    struct strings lines = {0};
    bool has_thrown = false, is_in_dump = false;
    char *rest = pool_string(&pool, output);
    for (char *line; (line = text_split(&rest, '\n'));) {
        bool is_frame = strstr(line, "frame #") && strstr(line, ": ");
        has_thrown |= is_frame || strstr(line, "terminate called");
        is_in_dump = is_of_thread_dump(line) && (is_in_dump || (has_thrown && *line != ' '));
        if (!is_frame && !is_in_dump)
            strings_add(&pool, &lines, line);
    }
    size_t count = MIN(lines.count, FAILURE_LINES);
    const char *last =
        count
            ? strings_join(&pool, &(struct strings){lines.items + lines.count - count, count}, "\n")
            : output;
    size_t excess = strlen(last) - MIN(strlen(last), sizeof failure->detail - 1);
    text_copy(failure->detail, sizeof failure->detail, last + excess);
}

void failure_classify(struct failure *failure)
{
    /* A library that gives up exits or aborts. Any other signal has nothing to do with what the
     * worker last printed. */
    if (failure->kind == DT__FAILURE_KIND__FAILURE_SIGNAL && failure->code != SIGABRT)
        return;
    if (mentions(failure->detail, bad_kernel_signs, COUNT_OF(bad_kernel_signs)))
        return;
    const char *last_error = failure->detail;
    for (const char *at = last_error; (at = strstr(at, "Traceback (most recent")); at++)
        last_error = at;
    failure->out_of_memory = mentions(last_error, memory_signs, COUNT_OF(memory_signs));
    failure->secondary = !failure->out_of_memory &&
                         mentions(failure->detail, peer_loss_signs, COUNT_OF(peer_loss_signs));
}

char *failure_summary(struct pool *pool, const struct failure *failure)
{
    const char *worker = pool_printf(pool, "rank %u on node %u", failure->rank, failure->node);
    const char *memory = failure->out_of_memory ? " (out of memory)" : "";
    const char *signal_name = sigabbrev_np(failure->code);
    switch (failure->kind) {
    case DT__FAILURE_KIND__FAILURE_EXIT:
        return pool_printf(pool, "%s exited with code %d%s%s%s", worker, failure->code, memory,
                           *failure->advice ? ": " : "", failure->advice);
    case DT__FAILURE_KIND__FAILURE_THEN:
        return pool_printf(pool, "the training succeeded, and --then exited with code %d",
                           failure->code);
    case DT__FAILURE_KIND__FAILURE_SIGNAL:
        return pool_printf(pool, "%s was killed by signal %d (SIG%s)%s", worker, failure->code,
                           signal_name ? signal_name : "RT", memory);
    case DT__FAILURE_KIND__FAILURE_EXEC:
        return pool_printf(pool, "node %u %s", failure->node, failure->detail);
    case DT__FAILURE_KIND__FAILURE_SETUP:
        return pool_printf(pool, "setup on node %u exited with code %d", failure->node,
                           failure->code);
    case DT__FAILURE_KIND__FAILURE_INTERRUPTED:
        return pool_printf(pool, "node %u dropped out: %s", failure->node, failure->detail);
    case DT__FAILURE_KIND__FAILURE_NETWORK:
        return pool_printf(pool,
                           "the mesh is off, and NCCL and Gloo would fail without it: node %u "
                           "cannot reach %s",
                           failure->node, failure->detail);
    case DT__FAILURE_KIND__FAILURE_GPU:
        return pool_printf(pool, "on node %u, %s", failure->node, failure->detail);
    case DT__FAILURE_KIND__FAILURE_HANG:
        return pool_printf(pool, "the job hung: no output, no checkpoint and no work for %s",
                           failure->detail);
    default:
        return pool_string(pool, failure->detail);
    }
}

bool failure_has_output(const struct failure *failure)
{
    return failure->kind == DT__FAILURE_KIND__FAILURE_EXIT ||
           failure->kind == DT__FAILURE_KIND__FAILURE_SIGNAL ||
           failure->kind == DT__FAILURE_KIND__FAILURE_THEN ||
           failure->kind == DT__FAILURE_KIND__FAILURE_SETUP;
}

int failure_exit_code(const struct failure *failure)
{
    int code = failure->code & 0xff;
    return failure->kind == DT__FAILURE_KIND__FAILURE_SIGNAL ? 128 + (code & 0x7f) : MAX(code, 1);
}
