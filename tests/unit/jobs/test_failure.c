#include "tests/unit/unit.h"

#include <signal.h>
#include <string.h>

#include "agent/group/failure.h"

static struct failure after(const char *output)
{
    struct failure failure = {.kind = DT__FAILURE_KIND__FAILURE_SIGNAL, .code = SIGABRT};
    failure_take_output(&failure, output);
    failure_classify(&failure);
    return failure;
}

/* As PyTorch's NCCL watchdog ends a process. */
static struct failure after_watchdog(const char *error)
{
    const char *text = pool_printf(
        &pool,
        "terminate called after throwing an instance of 'c10::DistBackendError'\n"
        "  what():  [PG ID 0 Rank 1] Process group watchdog thread terminated with exception: %s\n"
        "Exception raised from run at ProcessGroupNCCL.cpp:2074 (most recent call first):\n",
        error);
    for (int i = 0; i < 20; i++)
        text = pool_printf(&pool, "%sframe #%d: <unknown function> + 0xdc253 (0x7f12)\n", text, i);
    text = pool_printf(&pool, "%sFatal Python error: Aborted\n", text);
    for (int i = 0; i < 10; i++)
        text = pool_printf(
            &pool, "%sThread 0x7f (most recent call first):\n  File \"a.py\", line 1 in f\n", text);
    return after(pool_printf(&pool, "%sExtension modules: torch._C (total: 1)", text));
}

TEST(the_watchdogs_error_is_found_above_its_stacks)
{
    assert_true(
        after_watchdog("NCCL error: remote process exited or there was a network").secondary);
    assert_true(after_watchdog("[Rank 0] Watchdog caught collective operation timeout").secondary);
    assert_true(after_watchdog("CUDA error: out of memory").out_of_memory);
    struct failure own = after_watchdog("CUDA error: device-side assert triggered");
    assert_false(own.secondary);
    assert_non_null(strstr(own.detail, "device-side assert"));
}

TEST(an_abort_with_no_error_keeps_pythons_stack)
{
    const char *dump = "Fatal Python error: Aborted\nCurrent thread 0x7f:\n  File \"a.py\", line 1";
    assert_string_equal(after(dump).detail, dump);
}

TEST(the_libraries_own_words_for_a_full_gpu_are_known)
{
    assert_true(after("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
                    .out_of_memory);
    assert_true(after("Last error:\nFailed to CUDA calloc 10485760 bytes").out_of_memory);
}

TEST(what_fails_after_a_bad_kernel_is_not_the_cause)
{
    struct failure failure = after("NCCL WARN Cuda failure 710 'device-side assert triggered'\n"
                                   "Failed to CUDA calloc 608 bytes\n"
                                   "NCCL communicator was aborted on rank 1");
    assert_false(failure.out_of_memory || failure.secondary);
}

RUN_TESTS(CASE(the_watchdogs_error_is_found_above_its_stacks),
          CASE(an_abort_with_no_error_keeps_pythons_stack),
          CASE(the_libraries_own_words_for_a_full_gpu_are_known),
          CASE(what_fails_after_a_bad_kernel_is_not_the_cause))
