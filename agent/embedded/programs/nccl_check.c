/* Runs a real all-reduce on one GPU, as rank RANK of WORLD_SIZE, and checks the sums.
 *
 * usage: nccl_check BYTES LIBRARY...
 *
 * It takes the first NCCL that loads. With 0 bytes it only tries the GPU, alone. It reports
 * `library`, `version`, `joined`, `wrong`, `microseconds` (of one all-reduce) and `error`. */
#include "agent/embedded/programs/gpu_api.h"
#include "agent/embedded/programs/report.h"
#include "agent/embedded/programs/worker_socket_client.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

/* From glibc 2.38 the header gives strtol another name, which a node's older glibc lacks. */
long old_strtol(const char *text, char **end, int base) __asm__("strtol");

#define ID_NAME "nccl-check"
#define TRIAL_BYTES ((size_t)1 << 20)
#define MEASURE_US 2000000

enum {
    PATTERN_LENGTH = 251, /* small and prime, so sums are exact and a shifted block shows */
    MOST_REPEATS = 20
};

CUDA_FUNCTIONS(GPU_API_POINTER)
NCCL_FUNCTIONS(GPU_API_POINTER)
NCCL_OPTIONAL_FUNCTIONS(GPU_API_POINTER)

struct run {
    int rank, world_size;
    size_t count;
    float *host;
    CUdeviceptr input, output;
    CUstream stream;
    ncclComm_t communicator;
};

static void check_cuda(const char *what, CUresult result)
{
    const char *text = NULL;
    if (!result)
        return;
    cuGetErrorString(result, &text);
    give_up("%s: %s (%d)", what, text ? text : "unknown error", result);
}

static void check_nccl(const char *what, ncclResult_t result)
{
    if (!result)
        return;
    const char *detail = ncclGetLastError ? ncclGetLastError(NULL) : "";
    give_up("%s: %s%s%s", what, ncclGetErrorString(result), *detail ? ": " : "", detail);
}

static int number_in(const char *name)
{
    const char *text = getenv(name);
    return text ? (int)old_strtol(text, NULL, 10) : 0;
}

static void load_cuda(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        give_up("%s", dlerror());
    CUDA_FUNCTIONS(LOAD_REQUIRED)
}

static bool load_nccl(char **paths)
{
    void *library = NULL;
    while (*paths && !(library = dlopen(*paths, RTLD_NOW)))
        paths++;
    if (!library)
        return false;
    NCCL_FUNCTIONS(LOAD_REQUIRED)
    NCCL_OPTIONAL_FUNCTIONS(LOAD_OPTIONAL)
    int code = 0;
    check_nccl("ncclGetVersion", ncclGetVersion(&code));
    int major_unit = code >= 10000 ? 10000 : 1000; /* the form changed in 2.9 */
    dprintf(STDOUT_FILENO, "dtrain library %s\ndtrain version %d.%d.%d\n", *paths,
            code / major_unit, code % major_unit / 100, code % 100);
    return true;
}

static float value_of(int rank, size_t index)
{
    return (float)((index + (size_t)rank) % PATTERN_LENGTH + 1);
}

static void prepare_gpu(struct run *run)
{
    CUdevice device;
    CUcontext context;
    size_t bytes = run->count * sizeof(float);
    check_cuda("cuInit", cuInit(0));
    check_cuda("cuDeviceGet", cuDeviceGet(&device, number_in("LOCAL_RANK")));
    check_cuda("cuDevicePrimaryCtxRetain", cuDevicePrimaryCtxRetain(&context, device));
    check_cuda("cuCtxSetCurrent", cuCtxSetCurrent(context));
    check_cuda("cuStreamCreate", cuStreamCreate(&run->stream, 0));
    check_cuda("cuMemAlloc", cuMemAlloc_v2(&run->input, bytes));
    check_cuda("cuMemAlloc", cuMemAlloc_v2(&run->output, bytes));
    if (!(run->host = calloc(run->count, sizeof(float))))
        give_up("out of memory");
    check_cuda("cuMemcpyHtoD", cuMemcpyHtoD_v2(run->output, run->host, bytes));
    for (size_t i = 0; i < run->count; i++)
        run->host[i] = value_of(run->rank, i);
    check_cuda("cuMemcpyHtoD", cuMemcpyHtoD_v2(run->input, run->host, bytes));
}

static void read_back(struct run *run, CUdeviceptr from, size_t count)
{
    check_cuda("cuMemcpyDtoH", cuMemcpyDtoH_v2(run->host, from, count * sizeof(float)));
}

/* `from` should hold the sum over `ranks` ranks, starting with `first`. */
static void verify(struct run *run, CUdeviceptr from, int first, int ranks)
{
    float expected[PATTERN_LENGTH] = {0};
    for (size_t i = 0; i < PATTERN_LENGTH; i++)
        for (int rank = first; rank < first + ranks; rank++)
            expected[i] += value_of(rank, i);
    read_back(run, from, run->count);
    size_t wrong = 0;
    for (size_t i = 0; i < run->count; i++)
        wrong += run->host[i] != expected[i % PATTERN_LENGTH];
    if (!wrong)
        return;
    dprintf(STDOUT_FILENO, "dtrain wrong %zu\n", wrong);
    give_up("%zu of %zu numbers came back wrong", wrong, run->count);
}

static int plain_connect(int fd, const struct sockaddr *to, socklen_t size)
{
    return connect(fd, to, size);
}

static ncclUniqueId share_id(int rank)
{
    ncclUniqueId id = {{0}};
    char request[64 + sizeof id], answer[256 + sizeof id];
    int size = rank ? snprintf(request, sizeof request, "get " ID_NAME "\n")
                    : snprintf(request, sizeof request, "put " ID_NAME " %zu\n", sizeof id);
    if (rank == 0) {
        check_nccl("ncclGetUniqueId", ncclGetUniqueId(&id));
        memcpy(request + size, &id, sizeof id);
        size += (int)sizeof id;
    }
    int fd =
        worker_socket_ask(plain_connect, getenv(WORKER_SOCKET_VARIABLE), request, (size_t)size);
    ssize_t got = fd < 0 ? -1 : recv(fd, answer, sizeof answer, MSG_WAITALL);
    if (got < (rank ? (ssize_t)sizeof id : 2) || answer[0] != 'o')
        give_up("the agents did not pass on NCCL's id: %.*s", got > 0 ? (int)got : 0, answer);
    if (rank)
        memcpy(&id, answer + (size_t)got - sizeof id, sizeof id);
    close(fd);
    return id;
}

static int64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Returns the microseconds that each took. */
static int64_t all_reduce(struct run *run, CUdeviceptr input, size_t count, int times)
{
    union {
        CUdeviceptr number;
        void *pointer;
    } from = {input}, to = {run->output};
    int64_t began_at = now_us();
    for (int i = 0; i < times; i++)
        check_nccl("ncclAllReduce", ncclAllReduce(from.pointer, to.pointer, count, NCCL_FLOAT32,
                                                  NCCL_SUM, run->communicator, run->stream));
    check_cuda("cuStreamSynchronize", cuStreamSynchronize(run->stream));
    return (now_us() - began_at) / times;
}

/* Every rank must repeat equally often, so all take the number that rank 0 finds. */
static int agree_on_repeats(struct run *run, int64_t each_us)
{
    int64_t fitting = MEASURE_US / (each_us + 1);
    float own = run->rank ? 0 : (float)(fitting < MOST_REPEATS ? fitting : MOST_REPEATS);
    check_cuda("cuMemcpyHtoD", cuMemcpyHtoD_v2(run->output, &own, sizeof own));
    all_reduce(run, run->output, 1, 1);
    read_back(run, run->output, 1);
    return run->host[0] >= 1 && run->host[0] <= MOST_REPEATS ? (int)run->host[0] : 1;
}

int main(int argc, char **argv)
{
    size_t bytes = argc > 1 ? (size_t)old_strtol(argv[1], NULL, 10) : 0;
    struct run run = {number_in("RANK"), number_in("WORLD_SIZE"),
                      .count = (bytes ? bytes : TRIAL_BYTES) / sizeof(float)};
    load_cuda();
    bool has_nccl = argc > 2 && load_nccl(argv + 2);
    prepare_gpu(&run);
    verify(&run, run.input, run.rank, 1);
    if (!bytes)
        _exit(0);
    if (!has_nccl)
        give_up("no NCCL can be loaded");
    check_nccl("ncclCommInitRank",
               ncclCommInitRank(&run.communicator, run.world_size, share_id(run.rank), run.rank));
    dprintf(STDOUT_FILENO, "dtrain joined 1\n");

    int64_t first_us = all_reduce(&run, run.input, run.count, 1); /* which also connects */
    verify(&run, run.output, 0, run.world_size);
    int64_t each_us = all_reduce(&run, run.input, run.count, agree_on_repeats(&run, first_us));
    verify(&run, run.output, 0, run.world_size);
    dprintf(STDOUT_FILENO, "dtrain microseconds %lld\n", (long long)each_us + 1);
    check_nccl("ncclCommDestroy", ncclCommDestroy(run.communicator));
    _exit(0);
}
