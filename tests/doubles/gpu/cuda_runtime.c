/* CUDA's runtime API, on top of the fake driver. The two share their error numbers. */
#include "tests/doubles/gpu/fake.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

const char *cudaGetErrorString(cudaError_t code)
{
    const char *text;

    cuGetErrorString((CUresult)code, &text);
    return text ? text : "unrecognized error code";
}

cudaError_t cudaSetDevice(int device)
{
    CUcontext context;
    CUresult result = cuInit(0);

    if (result == CUDA_SUCCESS)
        result = cuDevicePrimaryCtxRetain(&context, device);
    if (result == CUDA_SUCCESS)
        result = cuCtxSetCurrent(context);
    return (cudaError_t)result;
}

/* A thread that has chosen no device gets the first. */
cudaError_t cudaGetDevice(int *device)
{
    if (cuCtxGetDevice(device) == CUDA_SUCCESS)
        return cudaSuccess;
    *device = 0;
    return cudaSetDevice(0);
}

static cudaError_t ensure_context(void)
{
    int device;

    return cudaGetDevice(&device);
}

cudaError_t cudaMalloc(void **memory, size_t size)
{
    cudaError_t result = ensure_context();

    if (result == cudaSuccess && posix_memalign(memory, 4096, size) != 0)
        return cudaErrorMemoryAllocation;
    return result;
}

cudaError_t cudaFree(void *memory)
{
    free(memory);
    return ensure_context();
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
    (void)kind;
    memmove(to, from, size);
    return ensure_context();
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    (void)stream;
    return ensure_context();
}
