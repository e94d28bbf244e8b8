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
};

static bool mentions(const char *output, const char *const *signs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (text_contains_any_case(output, signs[i]))
            return true;
    return false;
}

void failure_classify(struct failure *failure)
{
    /* A library that gives up exits or aborts. Any other signal has nothing to do with what the
     * worker last printed. */
    if (failure->kind == DT__FAILURE_KIND__FAILURE_SIGNAL && failure->code != SIGABRT)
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
        return pool_printf(pool, "%s exited with code %d%s", worker, failure->code, memory);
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
           failure->kind == DT__FAILURE_KIND__FAILURE_SETUP;
}

int failure_exit_code(const struct failure *failure)
{
    int code = failure->code & 0xff;
    return failure->kind == DT__FAILURE_KIND__FAILURE_SIGNAL ? 128 + (code & 0x7f) : MAX(code, 1);
}
